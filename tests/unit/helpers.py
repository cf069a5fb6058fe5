import gc
import json
import re

from click.testing import CliRunner

from nodeagent.cli.main import main


def cli(*arguments, **options):
    try:
        return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
    finally:
        gc.enable()  # A report turns it off, since its process is about to end.


def explain(host, *flags):
    result = cli("explain", "--local", f"--host-root={host.root}", "-o", "json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def explained_driver(host, *flags):
    (driver,) = explain(host, *flags)["drivers"]
    return driver


def assert_leads_somewhere(folder, link):
    target, _, anchor = link.partition("#")
    assert (folder / target).exists(), link
    if anchor:
        headings = re.findall(r"^#+ (.*)", (folder / target).read_text(), re.MULTILINE)
        assert anchor in (re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings), link


def places(document, path=()):
    children = document.items() if isinstance(document, dict) else enumerate(document)
    for step, child in children:
        yield (*path, step)
        if isinstance(child, dict | list):
            yield from places(child, (*path, step))
