"""Create a project's virtual environment, as `pip install -e .` leaves it."""

import subprocess

from support.environment import require_program

SYSTEM_PYTHON = "/usr/bin/python3"


def create_environment(root, python):
    """Create `.venv` in `root` from `python`, and return the output of `python -V`.

    It has an editable install of `src`, and the script `show`, which prints `app.VALUE`.
    """
    environment = root / ".venv"
    command = [require_program(python), "-m", "venv", "--without-pip", environment]
    subprocess.run(command, check=True)
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "app.pth").write_text(f"{root}/src\n")
    script = environment / "bin/show"
    script.write_text(f"#!{environment}/bin/python\nimport app\nprint(app.VALUE)\n")
    script.chmod(0o755)
    return subprocess.check_output([python, "-V"], text=True).strip()
