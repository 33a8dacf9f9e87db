"""Help in plain text, with sections. Importing rich would double the time that --help takes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str]]]) -> None:
    sections = defaultdict(list)
    for title, row in rows:
        sections[title].append(row)
    for title, members in sections.items():
        with formatter.section(title):
            formatter.write_dl(members)


class Program(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        _write_sections(
            formatter,
            ((one.rich_help_panel, (name, one.help.partition("\n\n")[0])) for name, one in commands.items()),
        )


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(
            formatter,
            (
                (getattr(one, "rich_help_panel", None) or f"{one.param_type_name.title()}s", record)
                for one in self.get_params(ctx)
                if (record := one.get_help_record(ctx))
            ),
        )
