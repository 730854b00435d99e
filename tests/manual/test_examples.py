"""Every block of the README and the docs is run, unless a comment above it says why it cannot be."""

import re
import shlex
import socket
from importlib import import_module

import pytest
from doc_pages import PAGES, ROOT, blocks, inline, source
from manual_reader import Reader

from loudly.cli.main import COMMANDS, main

# The Python on this page is what agents write: see test_rule_examples.py.
RULES = "docs/rules.md"
MODULES = {name: f"loudly.cli.{entry[0]}" for group in COMMANDS.values() for name, entry in group.items()}


def follow(request, found):
    reader = Reader(request)
    for block in found:
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"in the block at {block.place}")
            raise


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_work(page, project, confinable, request):
    follow(request, [block for block in blocks(page) if (page, block.language) != (RULES, "python")])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nloudly.watch(agent, max_token=5)\n```", "max_token"),
        ("```sh\nloudly list --newest\n```", "exits 2"),
        ("```sh\nloudly check 7f3a9c21\n```", "exits 1"),
        ("```sh\nloudly check last  # exits 1\n```", "exits 0"),
        ("```sh\nmake test\n```", "only loudly"),
        ("```toml\nignore = ['no-such-rule']\n```", "no rule"),
        ("```console\n$ loudly --version\nloudly 0.0\n```", "it printed"),
        ("```python\nprint('ftp://somewhere')\n```", "no server"),
        ("```nginx\nserver {}\n```", "mark it"),
        ("<!-- not run -->\n```sh\nmake\n```", "MARK: VALUE"),
    ],
)
def test_a_wrong_example_fails(text, complaint, project, request):
    with pytest.raises(Exception, match=complaint):
        follow(request, blocks("page.md", text))


def test_an_example_reaches_only_the_servers_that_it_is_given(own_ports):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        address = listener.getsockname()
        with pytest.raises(PermissionError):
            client.connect(address)
        assert own_ports.refused.pop() == address
        own_ports.add(address[1])
        client.connect(address)


def test_commands_that_are_not_run_still_parse(monkeypatch, capsys):
    parsed = []
    for module in MODULES.values():
        monkeypatch.setattr(import_module(module), "run", lambda args: parsed.append(args) or 0)
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for block in (block for page in PAGES for block in blocks(page)):
        if block.mark == "not run" or block.language == "text":
            text = block.text.replace("\\\n", "")
            for arguments in re.findall(r"(?m)(?:^|run: |bin/)loudly ([^;\n]+)", text):
                words = shlex.split(arguments, comments=True)
                assert main(words) == 0, f"{block.place}: {capsys.readouterr().err}"
            assert set(re.findall(r"(?m)^make ([\w-]+)", text)) <= set(targets), block.place
    assert parsed


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_prose_have_those_flags(page, capsys):
    for span in inline(source(page), "code_inline"):
        if named := re.match(r"loudly ([a-z]+)", span.content):
            assert main([named[1], "--help"]) == 0, span.content
            known = re.findall(r"--[\w-]+", capsys.readouterr().out)
            assert set(re.findall(r"--[\w-]+", span.content)) <= set(known), span.content
