import json

from click.testing import CliRunner

from nodeagent.cli.main import main


def cli(*arguments, **options):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)


def explain(host, *flags):
    result = cli("explain", "--local", f"--host-root={host.root}", "-o", "json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def explained_driver(host, *flags):
    (driver,) = explain(host, *flags)["drivers"]
    return driver
