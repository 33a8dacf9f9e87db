"""The actions that repair data. Each is one transaction, which also refreshes what is stored downstream."""

from typing import Literal

from pydantic import BaseModel

from diagnosis.fixes.actions.base import ActionData, Reach
from profiler.data.lineage.datasets import literal


class _Repair(ActionData, frozen=True):
    database: str
    oids: dict[str, int]
    """Each relation that it changes. It stands only while they are the same ones."""
    refreshes: tuple[str, ...] = ()

    @property
    def reach(self) -> Reach:
        return Reach(tuple(self.oids))

    def changes(self) -> list[str]:
        return []

    def reversal(self) -> list[str]:
        return []

    def _refreshing(self) -> list[str]:
        return list(self.refreshes)

    def statements(self) -> list[str]:
        return ["BEGIN", *self.changes(), *self._refreshing(), "COMMIT"]

    def undo(self) -> list[str]:
        return ["BEGIN", *self.reversal(), *self._refreshing(), "COMMIT"] if self.reversal() else []


class RefreshViews(_Repair, frozen=True):
    type: Literal["refresh_views"] = "refresh_views"

    def statements(self) -> list[str]:
        return list(self.refreshes)


class ViewChange(BaseModel, frozen=True):
    name: str
    options: tuple[str, ...]
    """Replacing a view resets them, security_barrier too, unless they are given again."""
    old: str
    new: str
    old_path: tuple[str, ...] | None = None
    new_path: tuple[str, ...] | None = None
    """The schemas, besides pg_catalog, in which each text finds its operators."""
    old_bindings: tuple[str, ...] | None = None
    new_bindings: tuple[str, ...] = ()
    """The operators and functions that each must come out with."""

    def replacement(self, definition: str, path: tuple[str, ...] | None) -> list[str]:
        options = f" WITH ({', '.join(self.options)})" if self.options else ""
        setting = [] if path is None else [f"SET LOCAL search_path = {', '.join(['pg_catalog', *path])}"]
        return [*setting, f"CREATE OR REPLACE VIEW {self.name}{options} AS\n{definition}"]


class ReplaceViews(_Repair, frozen=True):
    """Stands only while each view is still as it was diagnosed."""

    type: Literal["replace_views"] = "replace_views"
    views: tuple[ViewChange, ...]

    def changes(self) -> list[str]:
        return [statement for view in self.views for statement in view.replacement(view.new, view.new_path)]

    def reversal(self) -> list[str]:
        return [statement for view in self.views for statement in view.replacement(view.old, view.old_path)]

    def _refreshing(self) -> list[str]:
        return ["SET LOCAL search_path TO DEFAULT", *self.refreshes] if self.refreshes else []


class RenameColumns(_Repair, frozen=True):
    type: Literal["rename_columns"] = "rename_columns"
    relation: str
    names: dict[str, str]
    """Quoted, from the present name to the old one."""
    numbers: dict[str, int]

    def _renames(self, names: dict[str, str]) -> list[str]:
        steps = list(names.items())
        if set(names) & set(names.values()):
            spare = {name: f"pgmedic_renaming_{place}" for place, name in enumerate(names)}
            steps = [*spare.items(), *((spare[name], new) for name, new in names.items())]
        return [f"ALTER TABLE {self.relation} RENAME COLUMN {old} TO {new}" for old, new in steps]

    def changes(self) -> list[str]:
        return self._renames(self.names)

    def reversal(self) -> list[str]:
        return self._renames({old: new for new, old in self.names.items()})


def making_private(table: str) -> str:
    """Takes back whatever default privileges have granted on a new table. Only the server knows to whom."""
    name, quote = literal(table), "$private$"
    while quote in name:
        quote = f"{quote[:-1]}_$"
    return (
        f"DO {quote} DECLARE reader text; BEGIN FOR reader IN "
        "SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
        f"FROM pg_class, aclexplode(relacl) WHERE oid = {name}::regclass AND grantee <> relowner "
        f"LOOP EXECUTE format('REVOKE ALL ON %s FROM %s', {name}, reader); END LOOP; END {quote}"
    )


class _RowRepair(_Repair, frozen=True):
    """Stands only while it would change just as many rows as were counted."""

    table: str
    rows: int
    saved: str
    """The new table that holds the originals, until an undo or a person drops it."""

    def reading(self) -> str:
        """The query that finds what is to change."""
        raise NotImplementedError


class RepairRows(_RowRepair, frozen=True):
    type: Literal["repair_rows"] = "repair_rows"
    key: tuple[str, ...]
    values: dict[str, str]
    """By quoted column: its right value, for the row `t` of `source`."""
    source: str
    where: str

    def _setting(self, new: str, old: str) -> str:
        sets = ", ".join(f"{column} = s.{new}_{n}" for n, column in enumerate(self.values, 1))
        same = [f"t.{column} = s.key_{n}" for n, column in enumerate(self.key, 1)]
        same += [f"t.{column} IS NOT DISTINCT FROM s.{old}_{n}" for n, column in enumerate(self.values, 1)]
        return f"UPDATE {self.table} AS t SET {sets} FROM {self.saved} AS s WHERE {' AND '.join(same)}"

    def reading(self) -> str:
        columns = [f"t.{column} AS key_{n}" for n, column in enumerate(self.key, 1)]
        columns += [
            f"t.{column} AS old_{n}, {value} AS new_{n}" for n, (column, value) in enumerate(self.values.items(), 1)
        ]
        return f"SELECT {', '.join(columns)} FROM {self.source} WHERE {self.where}"

    def changes(self) -> list[str]:
        return [
            f"CREATE TABLE {self.saved} AS {self.reading()}",
            making_private(self.saved),
            self._setting("new", "old"),
        ]

    def reversal(self) -> list[str]:
        """A row that somebody has changed since keeps their value."""
        return [self._setting("old", "new"), f"DROP TABLE {self.saved}"]


class SetAsideCopies(_RowRepair, frozen=True):
    type: Literal["set_aside_copies"] = "set_aside_copies"
    copies: str
    columns: str
    """Those that can be inserted into."""
    constraint: tuple[str, str] | None
    """The statements that restore it, and that drop it again."""

    def reading(self) -> str:
        return self.copies

    def changes(self) -> list[str]:
        moved = f"DELETE FROM {self.table} AS t WHERE (t.tableoid, t.ctid) IN ({self.copies}) RETURNING t.*"
        move = f"WITH moved AS ({moved}) INSERT INTO {self.saved} SELECT * FROM moved"
        return [
            f"CREATE TABLE {self.saved} (LIKE {self.table})",
            making_private(self.saved),
            move,
            *(self.constraint or ())[:1],
        ]

    def reversal(self) -> list[str]:
        back = (
            f"INSERT INTO {self.table} ({self.columns}) OVERRIDING SYSTEM VALUE SELECT {self.columns} FROM {self.saved}"
        )
        return [*(self.constraint or ())[1:], back, f"DROP TABLE {self.saved}"]


DataRepair = RefreshViews | ReplaceViews | RenameColumns | RepairRows | SetAsideCopies
