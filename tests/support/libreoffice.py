"""Converting documents with LibreOffice."""

import subprocess

from support.environment import require_program


def convert_with_libreoffice(directory, input_suffix, output_filter, **documents):
    """Convert each of `documents`, which have `input_suffix`, in `directory`. Return the files.

    `output_filter` is the output suffix, optionally followed by ":" and a filter with its options.
    """
    names = [f"{name}.{input_suffix}" for name in documents]
    for name, data in zip(names, documents.values(), strict=True):
        (directory / name).write_bytes(data)
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    options = ["--headless", "--convert-to", output_filter, "--outdir", "out"]
    command = [require_program("soffice"), profile, *options, *names]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=120)
    suffix = output_filter.partition(":")[0]
    return [(directory / "out" / f"{name}.{suffix}").read_bytes() for name in documents]
