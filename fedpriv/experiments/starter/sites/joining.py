"""Put together the proposals that make the sites' tables one table."""

from collections.abc import Iterator, Sequence

from fedpriv.data.tables.sheet import column_key
from fedpriv.experiments.starter.columns import Column, Table, all_keys, holders, usual_name
from fedpriv.experiments.starter.identifiers import is_identifier
from fedpriv.experiments.starter.names import names_a_person
from fedpriv.experiments.starter.proposals import Proposal, listed
from fedpriv.experiments.starter.sites.codes import MOST_CODES, Recode, find_recodes
from fedpriv.experiments.starter.sites.correlations import SharedColumns
from fedpriv.experiments.starter.sites.gaps import find_gap_marks
from fedpriv.experiments.starter.sites.renames import find_renames
from fedpriv.experiments.starter.sites.units import Conversion, find_conversions
from fedpriv.scenario.schema import DataConfig


class Joining:
    """The tables as the proposals so far leave them. What the user has set is left alone."""

    def __init__(self, tables: Sequence[Table], config: DataConfig) -> None:
        self.tables, self.config = list(tables), config
        self.proposals: list[Proposal] = []

    def harmonise(self, wanted: set[str]) -> None:
        """`wanted` are the keys of the columns that the user has named."""
        self.tables, renames = find_renames(self.tables, wanted)
        for each in renames:
            path = ("clients", each.site, "rename", each.old)
            self.proposals.append(Proposal(path, each.new, each.evidence, each.standing))
        keys = [key for key in all_keys(self.tables) if not self._is_identifier(key)]
        for key in keys:
            for table in holders(self.tables, key):
                others = [t.columns[key] for t in holders(self.tables, key) if t.site != table.site]
                self._recode(table.site, key, find_gap_marks(table.columns[key], others))
        if len(self.tables) < 2:
            return
        shared = SharedColumns(self.tables)
        for key in keys:
            if conversions := list(find_conversions(self.tables, key)):
                self._convert(key, conversions)
                continue
            for table, recodes in list(find_recodes(self.tables, key, shared)):
                self._recode(table.site, key, recodes)

    def incomplete_columns(self, keys: Sequence[str]) -> Iterator[Proposal]:
        """What to do with each of these features that the sites do not all have in one form."""
        for key in keys:
            having, name = holders(self.tables, key), usual_name(self.tables, key)
            lacking = [table for table in self.tables if table not in having]
            sites = listed(table.site for table in having)
            if len(having) <= len(lacking):
                is_constant = all(len(table.columns[key].values) < 2 for table in having)
                evidence = f"Only at {sites}{', with one value' * is_constant}."
                yield Proposal(("drop",), name, evidence, "seen" if is_constant else "guess", True)
                continue
            filled = [table for table in having if table.columns[key].values]
            numeric = [table for table in filled if table.columns[key].numbers is not None]
            texts = [t for t in filled if t not in numeric and not t.columns[key].is_date]
            if numeric and texts:
                evidence = (
                    f"It has numbers at {listed(t.site for t in numeric)}, and words elsewhere."
                )
                if any(len(table.columns[key].values) > MOST_CODES for table in numeric):
                    yield Proposal(("drop",), name, evidence, is_item=True)
                    continue
                yield Proposal(("categorical",), name, evidence, is_item=True)
            for table in lacking:
                evidence = f"{len(having)} of the {len(self.tables)} sites have it."
                yield Proposal(("clients", table.site, "absent"), name, evidence, "seen", True)

    def _is_identifier(self, key: str) -> bool:
        columns = [table.columns[key] for table in holders(self.tables, key)]
        roles = [column_key(name) for name in (self.config.person, self.config.owner) if name]
        return key in roles or any(names_a_person(c.name) or is_identifier(c) for c in columns)

    def _is_set(self, site: str, key: str) -> bool:
        own = self.config.sites.get(site)
        return key in map(column_key, (*own.values, *own.convert) if own else self.config.values)

    def _convert(self, key: str, conversions: Sequence[tuple[Table, Conversion]]) -> None:
        for table, found in conversions:
            if self._is_set(table.site, key):
                continue
            path = ("clients", table.site, "convert", usual_name(self.tables, key))
            self.proposals.append(Proposal(path, found.steps, found.evidence, found.standing))
            column = table.columns[key]
            if found.standing != "question" and column.numbers is not None:
                self._change(
                    table.site, key, Column.of_numbers(column.name, found.of(column.numbers))
                )

    def _recode(self, site: str, key: str, recodes: Sequence[Recode]) -> None:
        if not recodes or self._is_set(site, key):
            return
        start = ("clients", site) if self.config.clients else ()
        for each in recodes:
            path = (*start, "values", usual_name(self.tables, key), each.old)
            self.proposals.append(Proposal(path, each.new, each.evidence, each.standing))
        column = next(table for table in self.tables if table.site == site).columns[key]
        changes = {each.old: each.new for each in recodes if each.standing != "question"}
        self._change(site, key, column.mapped(changes))

    def _change(self, site: str, key: str, column: Column) -> None:
        self.tables = [t.changed(key, column) if t.site == site else t for t in self.tables]
