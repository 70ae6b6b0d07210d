"""A temporary PostgreSQL server on the loopback interface."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql

PROGRAMS = ("initdb", "pg_ctl", "postgres")


def is_executable_by(user, path):
    return subprocess.run(["test", "-x", path], user=user, cwd="/").returncode == 0


def replace_prefix(program, old_prefix, new_prefix):
    """Rewrite the paths compiled into `program`, within the padding that conda leaves for them."""

    def replace_string(match):
        string = match[1].replace(bytes(old_prefix), bytes(new_prefix))
        return string.ljust(len(match[0]), b"\0") if len(string) < len(match[0]) else match[0]

    pattern = b"(" + re.escape(bytes(old_prefix)) + rb"[^\0]*)\0+"
    program.write_bytes(re.sub(pattern, replace_string, program.read_bytes()))


def copy_installation(bin_directory, destination):
    """Copy the files that the server needs, and return the new directory of its programs."""
    prefix = bin_directory.parent

    def get_output(*command):
        return subprocess.check_output(command, text=True).strip()

    share_directory, module_directory = (
        Path(get_output(bin_directory / "pg_config", option))
        for option in ("--sharedir", "--pkglibdir")
    )
    paths = [bin_directory / name for name in PROGRAMS]
    paths += [module_directory / f"{name}.so" for name in ("plpgsql", "dict_snowball")]
    paths += map(os.path.normpath, re.findall(r"=> (/.*) \(", get_output("ldd", *paths)))
    for pattern in ("*", "extension/plpgsql*", "timezonesets/*", "tsearch_data/*", "zoneinfo/*"):
        paths += share_directory.glob(pattern)
    for path in set(map(Path, paths)):
        if path.is_file() and path.is_relative_to(prefix):
            target = destination / path.relative_to(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    for name in PROGRAMS:
        replace_prefix(destination / bin_directory.name / name, prefix, destination)
    return destination / bin_directory.name


@contextmanager
def start_postgres(password):
    """Yield the URL of a superuser. Root runs the server as `nobody`, as PostgreSQL requires."""
    initdb = shutil.which("initdb", path=Path(sys.executable).parent) or shutil.which("initdb")
    bin_directory = Path(initdb).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/tmp" if user else None) as directory:
        Path(directory, "password").write_text(password)
        if user:
            if not is_executable_by(user, bin_directory / "initdb"):
                bin_directory = copy_installation(bin_directory, Path(directory, "installation"))
            for path in (directory, *Path(directory).rglob("*")):
                shutil.chown(path, user)

        def run_program(name, *arguments):
            command = [bin_directory / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, env=environment, check=True)

        authentication = ["-Utester", "--pwfile=password", "-Ascram-sha-256"]
        run_program("initdb", *authentication, "-EUTF8", "--no-locale", "--no-sync")
        run_program("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield sql.URL.create(
                "postgresql+psycopg", "tester", password, "127.0.0.1", port, "postgres"
            )
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
