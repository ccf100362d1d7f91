"""`shotorder prepare`"""

from shotorder.cli.common import AllowTaskCode, Cache, StudyArgument, Supplied, say


def prepare(
    study: StudyArgument = None,
    cache: Cache = None,
    supplied: Supplied = None,
    allow_task_code: AllowTaskCode = False,
) -> None:
    """Pin a study's model and data, fetch them, and check their SHA-256."""
    from shotorder.data.files import Access
    from shotorder.run.opening import open_study

    pinned = open_study(study, Access(cache, supplied, allow_task_code=allow_task_code))
    files = pinned.files
    # A model's own code would have to run to tell, and this command runs none.
    if files.study.model.sha256 and not files.has_custom_code:
        files.causal_config()
    pinned.fetch()
    model, data = files.study.model, files.study.data
    for name, section in ((model.id, model), (data.hub or "Local data", data)):
        say(f"{name} at {section.revision}" if section.revision else name)
        for file, digest in (section.sha256 or {}).items():
            say(f"  {digest}  {file}")
    needs = "runs offline" if model.sha256 else "needs only its endpoint"
    say(f"{files.study.name} is ready, and now {needs}.")
