"""Third-party drivers, as separate distributions."""


def install_drivers(folder, **sources):
    """Each source defines `Driver`. Returns the environment in which an agent finds them."""
    site = folder / "site"
    metadata = site / "third_party_drivers-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: third-party-drivers\nVersion: 1.0\n")
    entries = "".join(f"{name} = {name}_driver:Driver\n" for name in sources)
    (metadata / "entry_points.txt").write_text(f"[volume_limits.drivers]\n{entries}")
    for name, source in sources.items():
        (site / f"{name}_driver.py").write_text(source)
    return {"PYTHONPATH": str(site)}
