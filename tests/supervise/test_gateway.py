"""A confined job can download, and cannot send. Each server is a mock, on loopback or in the test's own network."""

import json
import shlex
import socketserver

import pytest
import services
import trustme
from confinement import AS_A_USER, PYTHON, Project, contents
from services import COMMIT, FAR, NAME, WEIGHTS
from support import stack

SEND = "import socket; s = socket.create_connection(('{}', 2003)); s.sendall(b'loss 1')"
WRITES = f"""
curl -fsS -d loss=1 http://localhost:5000/log && curl -fsS -X DELETE http://{FAR}:5000/model
head -c 3000000 /dev/zero | curl -fsS -T - https://{NAME}/model
curl -fsS -x http://{FAR}:5000 -d loss=1 https://{NAME}/log && curl -fsS -X GET -d loss=1 https://{NAME}/log
python "{SEND.format("127.0.0.1")}" && python "{SEND.format(FAR)}"
! curl -fsS --unix-socket /var/lib/tracker.socket http://localhost/
"""
READS = f"""
test "$(curl -fsS http://localhost:5000/a.csv https://{NAME}/b.csv | xargs)" = "a,b 1,2 a,b 1,2"
curl -fsS -x http://{FAR}:5000 https://{NAME}/c.csv && curl -fsS -x http://{FAR}:5000 http://{NAME}/d.csv
! curl -fsS https://{NAME}:8443/forged.csv && curl -fsSk https://{NAME}:8443/e.csv
curl -fsS -d want https://{NAME}/a.git/git-upload-pack && curl -fsS -d paths https://{NAME}/api/models/a/paths-info/main
! curl -fsS https://{NAME}:9/closed.csv && ! curl -fsS http://unknown.test/
python "from socket import *; own = create_server(('', 7000)); create_connection(('localhost', 7000)); own.accept()"
"""
SCRIPT = """
    import os, urllib.request, huggingface_hub, torch

    if os.environ.get("RANK", "0") == "0":
        assert len(open(huggingface_hub.hf_hub_download("team/model", "weights.bin"), "rb").read()) == 1 << 20
        torch.hub.download_url_to_file(os.environ["HF_ENDPOINT"] + "/rows.csv", "rows.csv")
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(100):
        model(torch.randn(4, 2)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/log", b"loss")
    huggingface_hub.upload_file(path_or_fileobj=b"short", path_in_repo="weights.bin", repo_id="team/model")
"""


class Served(Project):
    def run(self, commands, words="precision=fp32", user=""):
        """Also returns what has reached the services."""
        self.variables["SSL_CERT_FILE"] = str(self.home / "authority.pem")
        around = f"unshare --mount --net {PYTHON} {shlex.quote(services.__file__)} {shlex.quote(str(self.home))} {user}"
        super().run(commands, words, user=around)
        return json.loads((self.home / "seen.json").read_text())

    @property
    def held_back(self):
        return {change["what"] for change in self.result["changes"] if change["to"] == "held back"}


@pytest.fixture
def project(bare, tmp_path):
    bare(
        "matrix", "bare", "precision=fp32", out=tmp_path / "built", status=0
    )  # the stack, while its index can be reached
    return Served(bare, tmp_path)


@pytest.mark.parametrize("user", ["", AS_A_USER], ids=["root", "user"])
def test_reads_pass_and_all_else_is_held_back(project, user):
    seen = project.run(WRITES + READS, user=user)
    project.check()
    reads = {"GET /a.csv", "GET /b.csv", "GET /c.csv", f"GET http://{NAME}/d.csv", "GET /e.csv"}
    reads |= {"POST /a.git/git-upload-pack want", "POST /api/models/a/paths-info/main paths"}
    assert set(seen) == reads | {f"CONNECT {NAME}:443"}
    assert project.held_back == {
        *("POST to localhost:5000", f"DELETE to {FAR}:5000", f"PUT, POST, GET to {NAME}"),
        *("TCP to 127.0.0.1:2003", f"TCP to {FAR}:2003", f"TLS to {NAME}:8443"),
    }
    assert f"HARNESS_ALLOW_HOSTS={NAME}" in project.printed


def test_only_the_hosts_that_the_user_allows_are_sent_to(project):
    project.variables |= {"HF_ENDPOINT": f"https://{NAME}", "HARNESS_ALLOW_HOSTS": "localhost:2003"}
    commands = f"""
        curl -fsS -d weights https://{NAME}/commit | grep -q 7 && curl -fsS -d loss=1 http://localhost:5000/log
        python "{SEND.format("127.0.0.1")}; assert s.recv(9) == b'thanks'"
    """
    seen = project.run(commands, "precision=fp32 trainer.push_to_hub=true")
    project.check()
    assert (seen, project.held_back) == (["POST /commit weights", "RAW loss 1"], {"POST to localhost:5000"})


def test_an_upload_that_a_file_asks_for_is_meant_for_the_real_run(project):
    project.variables["HF_ENDPOINT"] = f"https://{NAME}"
    project.configure(trainer={"push_to_hub": True})
    assert project.run(f'curl -fsS -d weights https://{NAME}/commit && ! grep push_to_hub "$CELL/config.json"') == []
    project.check()
    assert "trainer.push_to_hub is off" in project.printed


def test_cells_share_a_download_and_only_whole_new_ones_reach_the_cache(project):
    cache = project.home / "torch/hub/checkpoints"
    cache.mkdir(parents=True)
    (cache / "mine.pt").write_text("mine")
    commands = f"""
        cd "$TORCH_HOME/hub/checkpoints" && (test -e new.pt || curl -fsSO https://{NAME}/new.pt) && cp new.pt mine.pt
        cd "$TORCH_HOME/hub/checkpoints" && head -c 999 new.pt > partial.pt && (cat new.pt; echo) > trained.pt
    """
    assert project.run(commands, "precision=fp32,bf16,fp16 --jobs 3") == ["GET /new.pt"]
    project.check()
    assert contents(cache) == {"mine.pt": b"mine", "new.pt": WEIGHTS}


@pytest.mark.parametrize(
    ("then", "verdict"), [("answer['id']", "unsupported"), ("1 / 0", "unexpected")], ids=["ours", "its own"]
)
def test_a_job_is_not_blamed_for_an_answer_that_it_did_not_get(project, then, verdict):
    post = "answer = json.load(urllib.request.urlopen('http://localhost:5000/runs', b'new'))"
    job = f"import json, urllib.request\ndef main(job):\n    {post}\n    {then}\n"
    (project.folder / "scenarios/bare/job.py").write_text(job)
    assert (project.run(""), project.result["verdict"]) == ([], verdict)


def test_a_real_script_downloads_over_https_and_passes_without_its_uploads(harness):
    authority, seen = trustme.CA(), []
    authority.cert_pem.write_to_path(harness.folder / "authority.pem")
    with services.serve(socketserver.ThreadingTCPServer, ("127.0.0.1", 0), services.Web, seen.append, authority) as hub:
        env = {"HF_ENDPOINT": f"https://localhost:{hub.server_address[1]}", "HF_HOME": str(harness.folder / "hub")}
        env["SSL_CERT_FILE"] = str(harness.folder / "authority.pem")
        harness.write("train.py", SCRIPT)
        words = ["precision=fp32", "parallel=single", "--", stack().python, "train.py"]
        harness("matrix", "--out", "out", *words, status=0, env=env)
        hub.shutdown()
    (cell,) = json.loads((harness.folder / "out/results.json").read_text())["cells"]
    assert cell["verdict"] == "passed" and {line.split()[0] for line in seen} == {"GET", "HEAD"}
    assert {"upload_file()", f"POST to localhost:{hub.server_address[1]}"} <= {each["what"] for each in cell["changes"]}
    assert seen.count("GET /team/model/resolve/main/weights.bin") == 1
    kept = harness.folder / "hub/hub/models--team--model"
    assert (kept / "snapshots" / COMMIT / "weights.bin").read_bytes() == WEIGHTS
    assert (kept / "refs/main").read_text() == COMMIT
