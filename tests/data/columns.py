"""Access to a reader's output, before any parsing."""

from rpsm_bridge.data.readers.sources import read_table
from rpsm_bridge.study.tables import TableSpec


def read_column(source, name, **settings):
    """Return the Arrow array of one column. `id` is requested too, so no row counts as empty."""
    table = read_table(TableSpec(table=source, **settings), {"id", name}, "Unit")
    return table.arrays[table.get_column_index(name)]
