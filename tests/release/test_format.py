"""`save` still writes the keys of format 1, whatever the code calls them."""

import json
import zipfile

import pytest

from rbmkit import BernoulliRBM, RBMClassifier, RBMImputer
from rbmkit.words import LanguageModel
from tests.release.inputs import BITS, FRAME, GREY, LABELS, TEXT, tiny

# Each layout maps the path of a JSON object to its keys. Objects in a list share one path.
COMMON = "estimator settings feature_names"
MACHINE = "weights visible_bias hidden_bias log_scales schema key is_stream landmarks counts log_z"
MACHINE_PARTS = {
    "/schema": "n_columns encoding columns frame",
    "/schema/encoding": "off on cut two_valued",
    "/schema/columns": "kind center spread labels is_declared encoding",
    "/schema/columns/encoding": "off on cut two_valued",
    "/schema/frame": "library names kinds",
    "/landmarks": "base_rates chains",
}
RBM_LAYOUT = MACHINE_PARTS | {
    "": f"{COMMON} {MACHINE} attributes history",
    "/settings": """n_components method n_iter max_time batch_size learning_rate optimizer
        weight_decay early_stopping gibbs_steps n_chains n_temperatures blocks noise noise_ratio
        visible binarize score_tol checkpoint device warm_start n_threads random_state verbose""",
    "/settings/visible": "pairs",
    "/counts": "on seen total squares heaviest are_whole",
    "/log_z": "tolerance key request result",
    "/log_z/result": "value stderr forward reverse ess method reliable message",
    "/attributes": """batch_size_ learning_rate_ weight_decay_ gibbs_steps_ n_chains_ n_iter_
        n_updates_ inverse_temperatures_ swap_rates_""",
    "/history": "n_updates columns",
    "/history/columns": """epoch updates seconds pseudo_log_likelihood independent_log_likelihood
        log_likelihood validation_log_likelihood log_z_stderr""",
}
LAYOUTS = {
    "RBM": RBM_LAYOUT,
    "RBMImputer": {f"/rbm{path}": keys for path, keys in RBM_LAYOUT.items()}
    | {
        "": f"{COMMON} rbm",
        "/settings": """n_components visible method n_iter max_time learning_rate weight_decay
            binarize n_threads random_state verbose""",
    },
    "RBMClassifier": MACHINE_PARTS
    | {
        "": f"{COMMON} {MACHINE} attributes classes class_type",
        "/settings": """n_components generative_weight visible n_iter max_time batch_size
            learning_rate weight_decay binarize n_threads random_state verbose""",
        "/attributes": "n_iter_ batch_size_ learning_rate_ weight_decay_",
    },
    "BernoulliRBM": {
        "": f"{COMMON} components visible_bias hidden_bias hidden_samples generator",
        "/settings": "n_components learning_rate batch_size n_iter verbose random_state",
        "/generator": "bit_generator state has_gauss gauss",
        "/generator/state": "key pos",
    },
    "LanguageModel": {
        "": f"{COMMON} words table attributes",
        "/settings": """n_components context_size method noise noise_power noise_ratio normalizer
            min_count n_iter batch_size learning_rate weight_decay dropout n_threads random_state
            verbose""",
        "/attributes": "log_z_mean_ log_z_std_ n_iter_ batch_size_",
    },
}


def fit(estimator):
    """A model that has something to write under every key."""
    if estimator == "BernoulliRBM":
        return tiny(kind=BernoulliRBM).partial_fit(BITS)
    if estimator == "LanguageModel":
        return tiny(kind=LanguageModel).fit(TEXT)
    X, visible = FRAME.assign(grey=GREY[:, 0], real=GREY[:, 1]), {"grey": "bernoulli"}
    visible |= {"real": "gaussian"}
    if estimator == "RBMClassifier":
        return tiny(kind=RBMClassifier, visible=visible).fit(X, LABELS)
    if estimator == "RBMImputer":
        (model := tiny(kind=RBMImputer, visible=visible).fit(X)).rbm_.log_partition()
    else:
        (model := tiny(visible=visible).fit(X)).log_partition()
    return model


def paths_in(node, path=""):
    if isinstance(node, list):
        for item in node:
            yield from paths_in(item, path)
    elif isinstance(node, dict):
        for key, item in node.items():
            yield f"{path}/{key}"
            yield from paths_in(item, f"{path}/{key}")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", LAYOUTS)
def test_save_writes_every_key_of_format_1(estimator, tmp_path):
    fit(estimator).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        assert file.namelist()[0] == "rbmkit.json"
        tree = json.loads(file.read("rbmkit.json"))
    assert (tree["format"], tree["estimator"]) == (3, estimator)
    expected = {f"{path}/{k}" for path, keys in LAYOUTS[estimator].items() for k in keys.split()}
    assert not expected - set(paths_in(tree))
