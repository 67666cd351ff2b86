"""Checks every expected value in `reference/`. A new case there needs no change here."""

import json
from pathlib import Path

import numpy as np
import pytest

from metalearn import bounds

FOLDER = Path(__file__).with_name("reference")
CASES = json.loads((FOLDER / "pac_bayes.json").read_text())["cases"]
INFORMATION = json.loads((FOLDER / "information.json").read_text())

# The file's names for arguments, and ours.
NAMES = {
    "m": "num_samples",
    "c": "tradeoff",
    "c1": "environment_tradeoff",
    "c2": "task_tradeoff",
    "task_kl": "task_kls",
    "sq_dist": "sq_distances",
    "sigma": "weight_std",
    "sigma_w": "weight_std",
    "sigma_v": "hyper_std",
    "alpha": "lipschitz",
    "lcc_error": "coding_errors",
    "mean_q": "posterior_mean",
    "std_q": "posterior_std",
    "mean_p": "prior_mean",
    "std_p": "prior_std",
    "kappa_post": "posterior_std",
    "kappa_prior": "prior_std",
    "mc_error": "error",
    "mc_draws": "draws",
    "delta_mc": "draws_delta",
}


def call(function, inputs, **extra):
    return function(
        **{NAMES.get(name, name): np.asarray(value) for name, value in inputs.items()}, **extra
    )


def total(function, **extra):
    return lambda inputs: call(function, inputs, **extra).total


def terms(function, *names):
    return lambda inputs: sum(call(function, inputs).terms[name] for name in names)


# Every other expected value is the total of the function of the same name.
OUTPUTS = {
    ("binary_kl", "value"): lambda inputs: bounds.binary_kl(error=inputs["q"], risk=inputs["p"]),
    ("kl_inverse", "value"): lambda inputs: bounds.kl_inverse(
        error=inputs["q"], budget=inputs["c"]
    ),
    ("gaussian_kl", "value"): lambda inputs: call(bounds.gaussian_kl, inputs),
    ("hyper_kl", "exact"): lambda inputs: call(bounds.hyper_kl, inputs),
    ("gibbs_error_linear_head", "value"): lambda inputs: call(
        bounds.gibbs_error_linear_head, inputs
    ),
    ("seeger", "bound_relaxed"): total(bounds.seeger_relaxed),
    ("lemma2", "sound"): total(bounds.prior_predictor_error),
    ("ml_a_printed", "as_in_proof"): total(bounds.ml_a_printed, as_in_proof=True),
    ("lml_printed", "as_in_proof"): total(bounds.lml_printed, as_in_proof=True),
    ("ml_a_sound", "hyper_kl"): terms(bounds.ml_a_sound, "hyper_kl"),
    ("ml_a_sound", "task_kl"): terms(bounds.ml_a_sound, "task_kls"),
    ("lml_sound", "hyper_kl"): terms(bounds.lml_sound, "hyper_kl"),
    ("lml_sound", "task_kl"): terms(bounds.lml_sound, "task_kls"),
    ("environment_kl_kl", "observed_tasks_bound"): terms(
        bounds.environment_kl_kl, "empirical", "task_complexity"
    ),
    ("task_certificate", "empirical_upper"): terms(
        bounds.task_certificate, "empirical", "monte_carlo"
    ),
    ("unseen_classes", "pool_bound"): terms(bounds.unseen_classes, "empirical", "task_sampling"),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_pac_bayes(case):
    for name, expected in case["expected"].items():
        if name == "bound_maurer":  # The library has only the tighter `seeger`.
            continue
        if (case["function"], name) in OUTPUTS:
            compute = OUTPUTS[case["function"], name]
        else:
            assert name == "bound", f"Nothing computes {name}."
            compute = total(getattr(bounds, case["function"]))
        np.testing.assert_allclose(
            compute(case["inputs"]), expected, rtol=1e-9, atol=1e-12, err_msg=name
        )


def bernoulli(inputs):
    exact = bounds.bernoulli_analysis(
        task_means=inputs["task_means"],
        task_probabilities=inputs["task_probs"],
        alpha=inputs["alpha"],
        num_tasks=inputs["num_tasks"],
        num_support=inputs["m" if inputs["setting"] == "joint" else "m_train"],
        num_query=inputs.get("m_test"),
    )
    both = {"mi_bound": exact.mi_bound, "itmi_bound": exact.itmi_bound}
    return {
        "expected_meta_train_loss": exact.train_loss,
        "expected_meta_test_loss": exact.test_loss,
        "gap": exact.gap,
        "entropy_of_u": exact.information,
        "mi_u_one_task": exact.task_information,
        "mi_w_dataset_per_task": exact.set_informations,
        "mi_w_one_sample_per_task": exact.sample_informations,
        "sigma_squared": exact.variance,
        "delta_squared": exact.variance,
        **{name: bound.total for name, bound in both.items()},
        **{
            f"{name}_{term}_term": value
            for name in both
            for term, value in both[name].terms.items()
        },
    }


def noisy_iterative(inputs):
    steps = {
        "clip_norm": inputs["update_norm_bound"],
        "step_sizes": np.broadcast_to(inputs["step_size"], inputs["num_steps"]),
        "noise_stds": inputs["noise_std"],
        "dim": inputs["dim"],
    }
    bound = bounds.noisy_iterates_bound(
        num_tasks=inputs["num_tasks"], variance=inputs["sigma_squared"], **steps
    )
    return {"mi_upper_bound": bounds.clipped_information(**steps), "gap_bound": bound.total}


def inverse_legendre_dual(inputs):
    constants = {name: inputs[name] for name in inputs.keys() - {"family", "y"}}
    function = getattr(bounds, f"{inputs['family']}_inverse_dual")
    return {"inverse_dual": function(information=inputs["y"], **constants)}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("section", "number"),
    [
        (name, number)
        for name, cases in INFORMATION.items()
        if name != "about"
        for number in range(len(cases))
    ],
)
def test_information(section, number):
    case = INFORMATION[section][number]
    sections = {
        compute.__name__: compute for compute in (bernoulli, noisy_iterative, inverse_legendre_dual)
    }
    found = sections[section](case["inputs"])
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)
