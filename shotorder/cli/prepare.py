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
    from shotorder.running.opening import open_study

    resources = open_study(
        study, Access(cache, supplied, allow_task_code=allow_task_code)
    ).resources
    # A model's own code would have to run to tell, and this command runs none.
    if resources.study.model.sha256 and not resources.model.has_own_code:
        resources.model.causal_config()
    resources.fetch_all()
    model, data = resources.study.model, resources.study.data
    for name, section in ((model.id, model), (data.hub or "Local data", data)):
        say(f"{name} at {section.revision}" if section.revision else name)
        for file, digest in (section.sha256 or {}).items():
            say(f"  {digest}  {file}")
    needs = "runs offline" if model.sha256 else "needs only its endpoint"
    say(f"{resources.study.name} is ready, and now {needs}.")
