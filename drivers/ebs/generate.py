"""For maintainers: `python -m drivers.ebs.generate REGION...` rewrites the table from DescribeInstanceTypes."""

from pathlib import Path

import boto3
import click
import yaml
from msgspec.structs import replace

from drivers.ebs import driver

CORRECTIONS = Path(__file__).with_name("corrections.yaml")


@click.command()
@click.argument("regions", nargs=-1, required=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=driver.TABLE)
def generate(regions: tuple[str, ...], output: Path) -> None:
    """Rewrites the EC2 table from the types that REGIONS offer, with corrections.yaml applied."""
    corrections = yaml.safe_load(CORRECTIONS.read_text())
    types = {added.name: added for added in map(driver.from_row, corrections["additions"])}
    for region in regions:
        for page in boto3.client("ec2", region_name=region).get_paginator("describe_instance_types").paginate():
            types |= {machine.name: machine for machine in map(driver.from_api, page["InstanceTypes"]) if machine}
    for size, families in corrections["dedicated"].items():
        for name in {f"{family}.{size}" for family in families} & types.keys():
            types[name] = replace(types[name], kind="dedicated")

    output.write_text("\n".join([driver.HEADER, *(types[name].to_row() for name in sorted(types))]) + "\n")
    click.echo(f"Wrote {len(types)} instance types to {output}")


if __name__ == "__main__":
    generate()
