"""A job gets its tokens and passwords, and nothing that is stored or shown has them."""

import ast
import html
import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import wheels
from faults import files_with, take_given

TOKEN = "hf_" + "aB3dE" * 7
EXPORTED = {
    "HF_TOKEN": "hf_exported0123",
    "HTTPS_PROXY": "http://ada:proxy-pass-9@127.0.0.1:9",
    "PGPASSWORD": "密码-is-long",
}
ORDINARY = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "12345678", "HF_TOKEN_PATH": "some/where/else"}
TYPED = {
    "env.WANDB_API_KEY": "typed-key-4567",
    "env.DB_PASSWORD": "x9!",
    "trainer.hub_token": "hf_typed89ab",
    "trainer.server": "https://ada:url-pass-77@example.invalid/a?x=1&token=query-secret",
    "trainer.options": "[--hub_token,option-secret,--eos_token,endoftext]",
    "trainer.run_name": "with-hf_exported0123",
}
SECRETS = ["hf_exported0123", "proxy-pass-9", "-is-long", "typed-key-4567", "hf_typed89ab", "url-pass-77"]
SECRETS += ["query-secret", "option-secret"]


@pytest.fixture(scope="module")
def words():
    names = [*EXPORTED, *ORDINARY, "WANDB_API_KEY"]
    typed = [f"{key}={value}" for key, value in TYPED.items()]
    return ["bare", "stack=bare", "precision=fp16", "fault=leak", f"variables={','.join(names)}", *typed]


@pytest.mark.parametrize("command", ["matrix", "run"])
def test_a_job_gets_its_secrets_and_no_file_or_message_does(bare, tmp_path, words, command):
    (bare.folder / "given.txt").unlink(missing_ok=True)
    finished = bare(command, *words, out=tmp_path, status=1, env=EXPORTED | ORDINARY)
    given = take_given(bare, tmp_path)
    assert [secret for secret in SECRETS if secret not in given] == []
    assert ast.literal_eval(given)["server"] == TYPED["trainer.server"]
    assert {secret: files_with(secret, tmp_path) for secret in [*SECRETS, "x9!"] if files_with(secret, tmp_path)} == {}
    assert [secret for secret in SECRETS if secret in finished.text] == []
    (cell,) = finished.cells
    assert ORDINARY.items() <= cell["metrics"]["given"].items()
    assert "endoftext" in cell["rerun"] and "example.invalid/a?x=1" in cell["rerun"]
    assert "<HARNESS_SECRET_ENV_DB_PASSWORD>" in cell["rerun"]


def test_a_rerun_or_a_resumed_run_asks_for_its_secret_again(bare, tmp_path):
    words = ["run", "bare", "stack=bare", "precision=fp16", "fault=raises", "trainer.hub_token=hf_typed89ab"]
    (cell,) = bare(*words, out=tmp_path, status=1).cells
    assert "export that variable" in bare(*shlex.split(cell["rerun"])[1:], status=2).stderr
    bare("run", "trainer.hub_token=hf_renewed0", "--resume", out=tmp_path, status=0, env={"HEALED": "1"})


def test_a_pin_with_a_password_is_installed_and_the_password_is_not_kept(bare, tmp_path):
    name = wheels.wheel(bare.index.folder / "private", "private", "2.0").name
    pin = f"pins=[private @ {bare.index.url}/private/{name}]"
    wrong = bare("matrix", "bare", pin.replace("://", "://ada:wrong-password@"), out=tmp_path / "wrong", status=3)
    assert "401" in wrong.text and "wrong-password" not in wrong.text
    (cell,) = bare("matrix", "bare", pin.replace("://", f"://ada:{bare.index.password}@"), out=tmp_path / "right").cells
    assert (cell["verdict"], cell["observed"]["versions"]["private"]) == ("passed", "2.0")
    assert files_with("wrong-password", tmp_path) + files_with(bare.index.password, tmp_path) == []
    assert files_with(bare.index.password, bare.folder / "cache/training-harness/stacks") == []


def require_nowhere(secrets, finished):
    assert {secret: found for secret in secrets if (found := files_with(secret, finished.out))} == {}
    assert [secret for secret in secrets if secret in finished.text] == []


def test_what_a_cell_finds_in_its_own_files_is_in_no_result(bare, tmp_path):
    bare.write("elsewhere/settings", f"DB_PASSWORD=q7!z\nHUB={TOKEN}\n")
    bare.write("elsewhere/key", f"-----BEGIN {'PRIVATE'} KEY-----\n{'Zm9v' * 16}\n-----END PRIVATE KEY-----\n")
    words = ["precision=fp16", "fault=leak_own", "trainer.password=918273", f"trainer.hf={TOKEN}x"]
    finished = bare("matrix", "bare", *words, out=tmp_path, status=1)
    require_nowhere(["q7!z", TOKEN, "Zm9v", "k3y", "password=918273", ": 918273"], finished)
    assert "no login with *** *** ***" in next(tmp_path.glob("cells/*/logs/rank0.log")).read_text()
    assert "'password': ***" in finished.cells[0]["reason"]  # with no quotes: the job had a number


def test_a_password_that_is_one_of_our_words_changes_no_result(bare, tmp_path):
    words = {f"A{number}_PASSWORD": word for number, word in enumerate(["fp32", "single", "passed", "cpu", "exit"])}
    plain, other = (bare("matrix", "bare", "device=cpu", out=tmp_path / str(len(env)), env=env) for env in ({}, words))
    fields = ("id", "verdict", "observed", "dir", "rerun")
    assert [other.cells[0][name] for name in fields] == [plain.cells[0][name] for name in fields]
    assert plain.cells[0]["verdict"] == "passed" and "1 passed" in other.text


def test_a_watched_job_leaks_by_no_route_and_its_rerun_command_gives_it_the_same(harness):
    harness.write(".env", "SERVICE_PASSWORD=e4!v\n")
    harness.write("token.txt", TOKEN)
    script = f"""
        import os, sys
        from pathlib import Path
        given = [*sys.argv[1:], os.environ["DB_PASSWORD"]]
        Path("given").write_text(repr(given))
        read = [Path(".env").read_text().split("=")[1], Path("token.txt").read_text(), dict(api_key="c8!d")]
        sys.excepthook = lambda *_: None  # the terminal is then ours alone
        raise ValueError(given, read, "ghp_{"a1" * 18}")
    """
    harness.write("train.py", script)
    typed = {"SCRIPT_COMMAND": "sk-" + "Z9" * 20, "SCRIPT_COMMAND_2": "p' 5!", "ENV_DB_PASSWORD": "v2!r"}
    hub, password, variable = typed.values()
    words = [sys.executable, "train.py", "--hf", hub, "--password", password, "--name", "a  b"]
    finished = harness("watch", "--out", "out", "--", f"DB_PASSWORD={variable}", *words, status=1)
    finished.out = harness.folder / "out"
    require_nowhere(["e4!v", TOKEN, "c8!d", "a1" * 18, hub, " 5!", variable], finished)
    given = (harness.folder / "given").read_text()
    assert ast.literal_eval(given) == [*words[2:], variable]

    (harness.folder / "given").unlink()
    shown = html.unescape(re.search("<pre>(.*)</pre>", (finished.out / "summary.md").read_text())[1])
    assert shown == finished.cells[0]["rerun"]
    exported = {f"HARNESS_SECRET_{name}": value for name, value in typed.items()}
    subprocess.run(f"{sys.executable} -m {shown}", shell=True, cwd=harness.folder, env=os.environ | exported)
    assert (harness.folder / "given").read_text() == given


def test_a_scripts_own_files_in_a_cell_hold_no_secret_and_the_users_stay_as_they_are(harness):
    harness.write(".env", "DB_PASSWORD=e4!v\n")
    harness.write("token.txt", TOKEN)
    script = """
        cp token.txt copy.txt; ln -s "$PWD/token.txt" link; ln token.txt hard; echo MORE=1 >> .env
        echo '{"password": 7, "token": "the"}' > vocab.json
        . ./.env; echo "no login with $DB_PASSWORD and $(cat token.txt)"; exit 1
    """
    harness.write("run.sh", script)
    finished = harness("matrix", "precision=fp32", "parallel=single", "--out", "out", "--", "sh", "run.sh", status=1)
    finished.out = harness.folder / "out"
    for link in list(finished.out.rglob("link")):
        link.unlink()
    require_nowhere(["e4!v", TOKEN], finished)
    assert "no login with *** and ***" in finished.cells[0]["reason"]
    assert json.loads(next(finished.out.rglob("vocab.json")).read_text()) == {"password": 7, "token": "the"}
    assert [(harness.folder / name).read_text() for name in (".env", "token.txt")] == ["DB_PASSWORD=e4!v\n", TOKEN]


def test_no_command_prints_a_secret(harness):
    assert TOKEN not in harness("list", "--hf", TOKEN, status=2).text
    log = harness.write("a.log", f"RuntimeError: expected scalar type Half but found Float {TOKEN} password=q7!z")
    for words in ([], ["--json"]):
        said = harness("explain", log, *words, status=0).stdout
        assert "Float *** password=***" in said
    assert json.loads(said)
