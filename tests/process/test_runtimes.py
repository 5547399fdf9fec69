"""What has to work when confined, with no grant but the one named."""

import http.server
import os
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.confinement import require
from tests.support.sandbox import copy_code

# Ubuntu 24.04 has ABI 4, where the host decides on signals and sockets.
on_kernels = pytest.mark.parametrize("host", [(), (4,)], ids=str, indirect=True)


def install(user, program, name):
    require(program, f"{Path(name).name} is not installed")
    target = user.folder(Path(name).parent) / Path(name).name
    shutil.copy(program, target)
    return target


def with_path(user, *folders):
    return {"PATH": os.pathsep.join([*map(str, folders), user.env["PATH"]])}


def test_numpy_pandas_and_matplotlib_in_a_uv_environment(host, user):
    environment = user.environment("home/.runic/envs/ours", "numpy", "pandas", "matplotlib")
    script = """if True:
        import sys, numpy, pandas
        pandas.Series(numpy.arange(4)).plot().figure.savefig(sys.argv[1])
    """
    done = host.run(environment / "bin/python", "-c", script, host.data / "plot.png", own_read=[environment, host.code])
    assert (done.status, done.errors) == (0, ""), done.errors
    assert (host.data / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_interpreter_of_a_projects_own_environment(host, user):
    python = user.folder("home/.runic/mcpservers/ours/.venv/bin") / "python"
    command = ["sh", "-c", ".venv/bin/python started"]
    assert host.run(*command).status != 0
    python.symlink_to(install(user, shutil.which("echo"), "home/elsewhere/bin/echo"))
    assert host.output(*command).strip() == "started"


@on_kernels
def test_multiprocessing(host, user):
    script = """if __name__ == "__main__":
        import asyncio, multiprocessing
        for method in ("fork", "spawn", "forkserver"):
            context = multiprocessing.get_context(method)
            with context.Lock(), context.Pool(2) as pool, context.Manager() as manager:
                print(pool.map(abs, manager.list([-1, -2])), context.Value("i", 3).value)
        asyncio.run(asyncio.sleep(0))
    """
    assert host.output(user.python, user.file(host.code / "main.py", script)) == "\n".join(["[1, 2] 3"] * 3)


def test_a_python_that_is_hidden_in_the_home(host, user):
    prefix = user.home / ".local/share/pythons/3"
    python = install(user, user.python, prefix / "bin/python3")
    library = Path(host.python("import os; print(os.path.dirname(os.__file__))", confined=False).output)
    copy_code(library, prefix / "lib" / library.name, "test", "*-packages", "*.a")
    user.link("home/.local/bin/python3", python)
    user.file("home/.venv/pyvenv.cfg", f"home = {python.parent}\n")
    copied = install(user, python, "home/.venv/bin/python")
    token = user.file("home/.local/share/keyrings/token")
    for line, env in [
        (python, {}),
        (copied, {}),
        ("/usr/bin/env python3", with_path(user, user.home / ".local/bin")),
    ]:
        tool = user.file(host.code / "tool", f"#!{line}\nimport json; print(json.__file__); open('{token}')", 0o755)
        done = host.run(tool, env=env)
        assert done.output.endswith("json/__init__.py"), done.errors
        assert done.output == host.run(tool, env=env, confined=False).output
        assert done.denial == ["--read", str(token)]


def test_shims_and_other_programs_on_the_path(host, user):
    root = user.home / ".pyenv"
    user.file(root / "version", "1")
    user.file(root / "versions/1/bin/greet", "#!/bin/sh\necho shim", 0o755)
    user.file(root / "shims/greet", f"#!/bin/sh\nexec {root}/versions/$(cat {root}/version)/bin/greet", 0o755)
    user.file("home/.cargo/bin/build", "#!/bin/sh\necho cargo", 0o755)
    user.file("home/scripts/mine", "#!/bin/sh\necho script", 0o755)
    env = with_path(user, root / "shims", user.home / ".cargo/bin", user.home / "scripts")
    script = "greet; build; mine; cat <<END >/dev/stdout\nhere\nEND\nmktemp >/dev/null"
    assert host.output("sh", "-ec", script, env=env).split() == ["shim", "cargo", "script", "here"]
    for name in ("home/.cargo/credentials.toml", "home/scripts/notes"):
        assert not host.can("read", user.file(name), env=env)


def test_git_has_its_config_but_no_credentials(host, user):
    user.link("home/.gitconfig", user.file("home/dotfiles/git", "[user]\nname = Test\n[include]\npath = ~/.more\n"))
    user.file("home/.more", "[user]\nemail = test@example.invalid\n")
    user.file("home/.config/git/ignore", "*.log\n")
    project = user.folder("home/project")
    script = (
        'cd "$0"; git init -qb main; touch a a.log; git add .; git commit -qm First; git show --format=%ae --name-only'
    )
    done = host.run("sh", "-ec", script, project, write=[project])
    assert (done.output.split(), done.errors) == (["test@example.invalid", "a"], "")
    for name in ("home/.git-credentials", "home/.config/git/credentials"):
        assert not host.can("read", user.file(name))


@on_kernels
def test_node_from_the_system_and_from_nvm(host, user):
    node = install(user, shutil.which("node"), "home/.nvm/versions/node/v1/bin/node")
    user.file(node.parents[1] / "lib/node/answer.js", "module.exports = 42")
    libraries = Path(shutil.which("node")).resolve().parents[1] / "lib"
    for library in libraries.glob("*.so*") if any(libraries.glob("libnode.so*")) else ():  # As conda builds it.
        shutil.copy(library, node.parents[1] / "lib", follow_symlinks=False)
    script = (
        "#!/usr/bin/env node\nconsole.log(require('child_process').execSync('echo hi').toString(), process.execPath)"
    )
    tool = user.file(host.code / "tool", script, 0o755)
    moved = {"OPENSSL_CONF": os.devnull}  # A copy of conda's build would look in the original's folder.
    assert host.output(tool, env=with_path(user, node.parent) | moved).split() == ["hi", str(node)]
    assert host.output(node, "-p", "require('answer')", env=moved) == "42"
    if system_node := shutil.which("node", path=user.env["PATH"]):
        assert host.output(tool).split() == ["hi", os.path.realpath(system_node)]


@on_kernels
def test_https(host, user):
    key, certificate = user.root / "key.pem", host.code / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    server = user.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    user.callback(server.shutdown)
    url = f"https://localhost:{server.server_port}/"
    env = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], certificate) | {"no_proxy": "*"}
    for argv in (
        [user.python, "-c", f"import urllib.request as r; print(r.urlopen('{url}').read().decode())"],
        ["node", "-e", f"fetch('{url}').then(r => r.text()).then(console.log)"],
        ["curl", "-sS", url],
    ):
        require(shutil.which(argv[0], path=user.env["PATH"]), f"{argv[0]} is not installed")
        assert host.output(*argv, env=env, network=True) == "hello"
        done = host.run(*argv, env=env)
        assert done.denial == ["--network", None], done.errors


@on_kernels
def test_npx(host, user):
    require(shutil.which("npx", path=user.env["PATH"]), "npx is not installed")
    user.file("home/.npmrc", "fund=false\n")
    assert host.output("npx", "--yes", "semver@7", "1.2.3", network=True) == "1.2.3"


@on_kernels
def test_uvx_and_a_source_build(host, user):
    folder = install(user, find_uv_bin(), "home/.local/bin/uv").parent
    install(user, Path(find_uv_bin()).with_name("uvx"), "home/.local/bin/uvx")
    user.file("home/.config/uv/uv.toml", "")
    user.folder("home/.local/share/uv/tools")
    options = {"env": with_path(user, folder, Path(user.python).parent), "network": True}
    assert host.output("uvx", "pyflakes", "--version", **options)[0].isdigit()
    backend = '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
    user.file(host.code / "pyproject.toml", f'{backend}[project]\nname = "ours"\nversion = "1"\ndescription = "Ours"\n')
    user.file(host.code / "ours.py", "")
    host.output("uv", "build", "--wheel", "--out-dir", host.data / "dist", **options)
    assert list(host.data.glob("dist/ours-1-*.whl"))
