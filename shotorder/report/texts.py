"""The items' text, which a report shows only on request."""

from shotorder.data.files import Access
from shotorder.data.rows import Rows
from shotorder.store.folder import RunFolder
from shotorder.study.values import RowId


def item_texts(folder: RunFolder, access: Access) -> dict[RowId, str]:
    plan = folder.plan()
    resources = folder.resources(access)
    rows, wanted = Rows(resources.items, resources), set(plan.items)
    return {item: rows.question(index) for index, item in enumerate(rows.ids) if item in wanted}
