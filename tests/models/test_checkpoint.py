"""The forms in which transformers, timm and the hub keep a checkpoint."""

import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
from app_support import import_timm
from support import need

import froog
from froog import models
from froog.models import hub, loading

torch = need("torch")
TOKENS = np.array([[3, 1, 4, 1, 5]])


@pytest.fixture(scope="module")
def reference():
    transformers = need("transformers")
    sizes = {"vocab_size": 30, "n_positions": 8, "n_embd": 24, "n_layer": 2, "n_head": 3}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.3)).eval()


def assert_same(model, reference):
    expected = reference(torch.tensor(TOKENS)).logits.detach().numpy()
    np.testing.assert_allclose(model(froog.asarray(TOKENS)).numpy(), expected, atol=1e-4)


@pytest.fixture
def repositories(tmp_path, monkeypatch):
    """A folder whose subfolders a local server offers as the hub's repositories `us/NAME`."""
    root, requests = tmp_path / "served", []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            repository, *_, name = self.path.split("/")[2:]
            path = root / repository / name
            body = path.read_bytes() if path.is_file() else b""
            status, code = (200, "") if body else (404, "EntryNotFound")
            if not path.parent.is_dir():
                status, code = 401, "GatedRepo" if repository == "gated" else "RepoNotFound"
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    library = need("huggingface_hub")
    download = library.hf_hub_download
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache"}
        monkeypatch.setattr(library, "hf_hub_download", lambda *args: download(*args, **local, token=False))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        yield root, requests
        server.shutdown()


def test_shards_load_from_a_folder_and_from_the_hub(reference, repositories):
    root, requests = repositories
    reference.save_pretrained(root / "sharded", max_shard_size="20KB")
    shards = sorted((root / "sharded").glob("model-*.safetensors"))
    assert len(shards) > 1
    assert_same(models.load(weights=root / "sharded"), reference)
    assert_same(models.load("us/sharded"), reference)
    requests.clear()
    models.load("us/sharded")
    assert not requests
    shards[1].unlink()
    with pytest.raises(FileNotFoundError, match=shards[1].name):
        models.load(weights=root / "sharded")


def test_a_repository_with_only_a_pytorch_file(reference, repositories):
    folder = repositories[0] / "old"
    reference.config.save_pretrained(folder)
    with pytest.raises(hub.HubError, match="has no model.safetensors or .*pytorch_model.bin"):
        models.load("us/old")
    folder = folder.rename(folder.with_name("older"))
    torch.save(reference.state_dict(), folder / "pytorch_model.bin")
    assert_same(models.load("us/older"), reference)


@pytest.mark.parametrize("name, words", [("gated", "gated.*terms.*HF_TOKEN"), ("typo", "Check the name")])
def test_a_refusal_is_not_blamed_on_the_connection(repositories, name, words):
    with pytest.raises(hub.HubError, match=words) as caught:
        models.load(f"us/{name}")
    assert "connection" not in str(caught.value)


def test_a_named_file_uses_its_config_and_may_hold_only_the_head(reference, tmp_path):
    reference.config.save_pretrained(tmp_path)
    state = {key: value for key, value in reference.state_dict().items() if "wte" not in key}
    torch.save(state, tmp_path / "epoch3.pt")
    assert_same(models.load(weights=tmp_path / "epoch3.pt"), reference)


@pytest.mark.parametrize("text", ['{"architecture": "mine"}', "[1]", "{", '{"model_type": "llama"}'])
def test_a_config_of_something_else_is_passed_over(tmp_path, text):
    froog.save(models.MLP().state_dict(), tmp_path / "w")
    (tmp_path / "config.json").write_text(text)
    assert isinstance(models.load(weights=tmp_path / "w"), models.MLP)


def test_timms_model_args_are_followed_or_refused(tmp_path):
    timm = import_timm()
    built = timm.create_model("efficientnet_b0", num_classes=3, pad_type="same", bn_eps=1e-3, drop_rate=0.1)
    timm.models._hub.save_for_hf(built, tmp_path, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())
    path = (tmp_path / "model.safetensors").rename(tmp_path / "tuned.safetensors")

    def load(**arguments):
        (tmp_path / "config.json").write_text(json.dumps({**config, "model_args": arguments}))
        return models.load(weights=path)

    assert load(pad_type="same", bn_eps=1e-3, drop_rate=0.1).style.tensorflow
    assert not load(act_layer="swish", global_pool="avg").style.tensorflow
    for name, value in {"act_layer": "relu", "global_pool": "max", "output_stride": 8, "bn_eps": 0.1}.items():
        with pytest.raises(ValueError, match=f"model_args.*{name}"):
            load(**{name: value})


def test_every_repository_that_a_name_stands_for_is_timms():
    known = set(import_timm().list_pretrained())
    ports = [f"tf_efficientnet_{variant}" for variant in models.efficientnet.VARIANTS]
    for name in [*ports, *(name for name, place in loading.REPOSITORIES.items() if "timm/" in place)]:
        assert loading.repository_of(name).removeprefix("timm/") in known
