"""A new kind of trial needs one file and one registry entry."""

import sys
from pathlib import Path

import pytest
from support import build_plan, run_audit, run_sweep
from user_methods import list_losses, write_file

from sweepyard.search.planning.templates import write_template
from sweepyard.spaces import InputError
from sweepyard.trainables.loading.trial_kinds import TRIAL_KINDS

POLYNOMIAL_KIND = """
from sweepyard.trainables.api import Method, Stage, Tensors, Trainer, TrialKind
from sweepyard.trainables.loading.tune_options import UntypedOptions

class PolynomialKind(TrialKind):
    description = "coefficient list"
    declares_options = False
    declares_metrics = False
    has_reference_settings = False

    def create_method(self, module, name):
        if not isinstance(vars(module).get(name), list):
            return None
        stage = Stage(name="fit", options=UntypedOptions, trainer=f"{module.__name__}:{name}", metrics={}, kind=self)
        return Method(name="polynomial", summary="the value of a polynomial", stages=(stage,))

    def normalize_settings(self, layer):
        settings = dict(layer)
        if "roots" in settings:
            settings["space"] = {"x": {"grid": settings.pop("roots")}}
        return settings

    def get_default_settings(self, stage, user_layers):
        return {"objectives": {"loss": "min"}, "searcher": "grid"}

    def create_trainer_class(self, coefficients):
        class PolynomialTrainer(Trainer):
            def parts(self):
                return {"model": Tensors(self.context.device)}

            def train(self, epoch):
                return {}

            def validate(self):
                return {"loss": sum(factor * self.options.x**power for power, factor in enumerate(coefficients))}

        return PolynomialTrainer
"""
TARGET = "user_code.py:PARABOLA"


@pytest.fixture(autouse=True)
def polynomial_kind(monkeypatch):
    write_file("kinds/polynomial_kind.py", POLYNOMIAL_KIND)
    write_file("user_code.py", "PARABOLA = [4, -4, 1]")
    monkeypatch.syspath_prepend(Path("kinds").resolve())
    monkeypatch.setitem(TRIAL_KINDS._object_paths, "polynomial", "polynomial_kind:PolynomialKind")
    yield
    sys.modules.pop("polynomial_kind", None)


def test_registered_kind_is_planned_trained_and_audited():
    sweep = run_sweep(TARGET, roots=[0, 2, 3])
    assert sweep.plan.searcher == "grid"
    assert not sweep.plan.reference
    assert list_losses(sweep) == [[4], [0], [1]]
    assert run_audit(sweep).audit.plan.audit.baseline_index is None


def test_errors_name_the_registered_kind():
    with pytest.raises(InputError, match=r"or coefficient list in .*did you mean 'PARABOLA'"):
        build_plan("user_code.py:PARABOLE")
    with pytest.raises(InputError, match="a coefficient list has no reference settings"):
        build_plan(TARGET, reference=True)


def test_template_of_the_registered_kind_makes_a_plan():
    assert build_plan(write_template(TARGET, None), searcher="random").title == "polynomial"
