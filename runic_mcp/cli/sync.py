"""`export` and `sync`."""

import os
import sys
from pathlib import Path

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.catalog import describe_missing, described_catalog
from runic_mcp.cli.output import clean, counted, tell
from runic_mcp.errors import RunicError
from runic_mcp.manage.export import export_setup
from runic_mcp.manage.plan import Step, missing_secrets, plan_setup, variables_in
from runic_mcp.manage.setup_file import read_setup
from runic_mcp.model import Setting
from runic_mcp.sources.servers import needs_login
from runic_mcp.store.home import Home


@click.command()
def export() -> None:
    """Print this set-up as a file to share, with no secret in it.

    Run it in the folder where the file will be, because paths in that folder are written relative to it.

    \b
    Example:
      runic mcp export > runic.toml
    """
    text, notes = export_setup(described_catalog(), Path.cwd())
    click.echo(text.encode(), nl=False)
    if notes and not sys.stdout.isatty():
        tell("\n  ".join(["The file cannot carry:", *map(clean, notes)]))


@click.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.option("-y", "--yes", is_flag=True, help="Do not ask before carrying out the plan.")
@click.option("--dry-run", is_flag=True, help="Only show the plan. Nothing is fetched or run.")
def sync(file: Path, yes: bool, dry_run: bool) -> None:
    """Make this machine have what a set-up file names.

    It shows what it would install, run and grant, and asks first. It removes no package, and lifts no guard or
    sandbox of yours. One failure does not stop the others.

    \b
    Example:
      runic mcp sync runic.toml
    """
    catalog = Catalog(Home.locate())
    setup = read_setup(catalog.home, file.expanduser())
    if catalog.consent.problems:
        raise RunicError(f"Nothing was changed. {' '.join(catalog.consent.problems)}")
    steps = plan_setup(catalog, setup)
    if not dry_run and (unsure := [step for step in steps if step.kept and step.wanted.choices.settings]):
        for step in unsure:  # Only a package's own code tells which of its settings are no secret.
            describe_missing(catalog, step.id)
        steps = plan_setup(catalog, setup)
    _print_plan(steps)
    if not any(step.changes or step.problem for step in steps):
        tell(f"Nothing to do: this machine has the {counted(len(steps), 'package')} of {file}.")
    elif not dry_run and any(step.changes for step in steps):
        _confirm(steps, yes)
        _apply(catalog, steps)
    _finish(catalog, [step for step in steps if not step.problem and not (dry_run and step.changes)], dry_run)
    if failed := [step.id for step in steps if step.problem]:
        raise RunicError(f"Not as the file asks: {', '.join(failed)}.")


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _print_plan(steps: list[Step]) -> None:
    for step in steps:
        lines = [f"{'!' if change.is_wider else '+'} {change.text}" for change in step.changes]
        lines += [f"! {risk}" for risk in step.risks] + [f"= {kept}" for kept in step.kept]
        if lines:
            click.echo("\n  ".join(map(clean, [step.id, *lines])))
        if step.problem:
            _report(step)


def _confirm(steps: list[Step], yes: bool) -> None:
    if not yes and not _can_ask():
        raise RunicError("Nothing was changed, because stdin is not a terminal to ask on. To agree, add --yes.")
    if not yes and not click.confirm("Go ahead?", err=True):
        raise RunicError("Nothing was changed.")
    for step in (step for step in steps if step.risks):
        risks = ", and ".join(step.risks)
        if yes:
            step.problem = f"It was left as it was, because {risks}. To be asked, run sync on a terminal without --yes."
        elif not click.confirm(clean(f"For {step.id}, {risks}. Allow that?"), err=True):
            step.problem = "It was left as it was."
        if step.problem:
            _report(step)


def _apply(catalog: Catalog, steps: list[Step]) -> None:
    from runic_mcp.host import run_with_host
    from runic_mcp.manage.sync import apply_plan, with_own_secrets

    groups: dict[tuple[str, str], list[Step]] = {}
    for step in steps:
        name = step.wanted.distribution
        groups.setdefault(("pack", name) if name else ("id", step.id), []).append(step)
    variables, ready = dict(os.environ), []
    for group in groups.values():
        source = group[0].wanted.source if any(step.is_new for step in group) else None
        if not source:
            ready += [[step] for step in group if step.changes and not step.problem]
        elif failed := next((step for step in group if step.problem), None):
            for step in (step for step in group if not step.problem):
                step.problem = f"It was left as it was, because it is in one pack with {failed.id}."
                _report(step)
        else:
            ready.append(group)
            for name in variables_in(with_own_secrets(catalog, source)):
                if not variables.get(name) and _can_ask():
                    question = clean(f"{name} for {source}, or Enter to skip")
                    variables[name] = click.prompt(question, "", hide_input=True, show_default=False, err=True)
    run_with_host(catalog, lambda host: apply_plan(host, ready, variables, _report))


def _report(step: Step) -> None:
    tell(f"Error: {step.id}: {step.problem}" if step.problem else f"Synced {step.id}.")


def _finish(catalog: Catalog, steps: list[Step], dry_run: bool) -> None:
    """Ask for the secrets that are still needed, and name those that are not given."""
    commands = []
    for step in steps:
        if not (package := catalog.registry.by_id.get(step.id)) or not package.choices.enabled:
            continue
        if (missing := missing_secrets(step.wanted, package)) and _can_ask() and not dry_run:
            from runic_mcp.cli.install import ask_for_settings

            tell(f"{step.id} needs:")
            declared = {setting.name: setting for setting in package.offer.settings}
            ask_for_settings(catalog, step.id, [declared.get(name) or Setting(name, secret=True) for name in missing])
            describe_missing(catalog, step.id)
            missing = missing_secrets(step.wanted, catalog.registry.package(step.id))
        commands += [f"runic mcp set {step.id} {name}" for name in missing]
        commands += [f"runic mcp login {step.id}"] * needs_login(catalog.home, package)
    if commands:
        tell("\n  ".join(["These secrets are still needed:", *commands]))
