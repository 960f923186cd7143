"""The installed manual pages and shell completion, against what --help says."""

import os
import re
import shutil
import subprocess

import pytest

# The completion system needs a line editor, so these stand in for the parts that the script calls.
ZSH = """
compset() {
    [[ $PREFIX == --*=* ]] && IPREFIX=${PREFIX%%=*}= && PREFIX=${PREFIX#*=}
}
_describe() { print -l -- ${(M)${${(P)4}%%:*}:#$PREFIX*} }
_files() { print -l -- $PREFIX*(N) }
_normal() { print -r -- "normal $CURRENT $words" }
script=$1 words=("${@[2,-1]}")
CURRENT=$#words PREFIX=$words[-1]
setopt extended_glob
() { source $script }
"""
BASH = """
source "$1"
COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2))
_npuprof "$2"
printf '%s\\n' "${COMPREPLY[@]}"
"""
SHELLS = {
    "bash": (BASH, "share/bash-completion/completions/npuprof"),
    "zsh": (ZSH, "share/zsh/site-functions/_npuprof"),
}


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def options_in(text):
    return set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE))


def rendered(path):
    command = [needs("groff"), "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=2000n", path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == "" and "@" not in result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def options(npuprof):
    """Of each verb."""
    verbs = re.findall(r"^  (\w+) ", npuprof("--help").stdout, re.MULTILINE)
    assert {"top", "show"} < set(verbs)
    return {verb: options_in(npuprof(verb, "--help").stdout) for verb in verbs}


@pytest.fixture(params=SHELLS)
def complete(request, prefix, cli, tmp_path):
    shell = request.param
    driver, script = SHELLS[shell]

    def complete(line):
        words = (line.replace("=", " = ") if shell == "bash" else line).split(" ")
        command = [needs(shell), "-fc", driver, shell, prefix / script, cli.program, *words]
        result = subprocess.run(command, env=cli.env, cwd=tmp_path, capture_output=True, text=True)
        assert result.stderr == ""
        return set(filter(None, result.stdout.splitlines()))

    complete.shell = shell
    return complete


def test_npuprof_1_has_each_verb_with_its_options(prefix, options):
    text = rendered(prefix / "share/man/man1/npuprof.1").split("\nENVIRONMENT")[0]
    parts = re.split(r"^   npuprof (\w+).*$", text, flags=re.MULTILINE)[1:]

    assert dict(zip(parts[::2], map(options_in, parts[1::2]))) == options


def test_npuprofd_8_has_each_option_and_setting(prefix):
    text = rendered(prefix / "share/man/man8/npuprofd.8")
    usage = subprocess.check_output([prefix / "bin/npuprofd", "--help"], text=True)
    configuration = (prefix / "share/doc/npuprof/npuprofd.conf").read_text()
    settings = re.findall(r"^#(\w+ = .*)$", configuration, re.MULTILINE)

    assert options_in(text) == options_in(usage)
    assert settings and re.findall(r"^ +(\w+ = .*)$", text, re.MULTILINE) == settings


def test_completion(complete, options, daemon, tmp_path):
    assert complete("") == set(options)
    for verb, expected in options.items():
        assert complete(f"{verb} --") == expected | {"--help"}
    assert complete("start --level se") == complete("start --level=se") == {"service"}
    assert complete("start --duration ") == complete("status ") == complete("nonsense ") == set()

    session = daemon.start(name="$(touch x)\nword")["session"]["id"]
    (tmp_path / "a b.db").touch()
    assert complete("show --json ") == complete("compare x ") == {"latest", session, "a b.db"}
    assert complete("rm x ") == {"latest", session}
    assert complete("reconcile latest ") == {"a b.db"}
    assert os.listdir(tmp_path) == ["a b.db"]

    command = "printf" if complete.shell == "bash" else "normal 1 printf"
    assert command in complete("run --name x -- printf")
