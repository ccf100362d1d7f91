"""From a pinned study to its report."""

from shotorder.errors import InputError
from shotorder.running.opening import PinnedStudy
from shotorder.running.options import Observer, Options
from shotorder.running.run import answer_study
from shotorder.running.searching import search_study
from shotorder.store.folder import RunFolder


def run_study(study: PinnedStudy, options: Options, observer: Observer) -> RunFolder:
    if study.confirmation and study.confirmation.is_of_search:
        raise InputError("That is a search's test of its choice; resume the folder above it")
    folder = (search_study if study.search else answer_study)(study, options, observer)
    if not options.smoke:
        observer.stage("Writing the report")
        # Matplotlib takes a while to import, and only a finished run needs it.
        from shotorder.report.write import write_report

        write_report([folder], folder.path, access=study.resources.access)
    return folder
