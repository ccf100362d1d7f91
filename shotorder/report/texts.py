"""The items' text, which a report shows only on request."""

from shotorder.data.files import Access
from shotorder.data.resources import Resources
from shotorder.data.rows import Rows
from shotorder.store.folder import RunFolder
from shotorder.study.schema import RowId


def item_texts(folder: RunFolder, access: Access) -> dict[RowId, str]:
    plan = folder.plan()
    resources = Resources(plan.study, folder.study_folder(), access)
    rows, wanted = Rows(resources.items, resources), set(plan.items)
    return {item: rows.question(index) for index, item in enumerate(rows.ids) if item in wanted}
