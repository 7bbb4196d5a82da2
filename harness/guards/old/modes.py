"""Guards of training mode and evaluation mode."""

from __future__ import annotations

from harness.guards.old.base import NotNeeded, Problem, some
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.modes import EvaluationMode, TrainingMode


class TrainMode(OfEachFact):
    name = "train_mode"
    reads = (TrainingMode,)
    without_facts = NotNeeded("no optimizer stepped")

    def problem(self, fact: TrainingMode) -> Problem:
        effect = f"with no dropout and no batch statistics in {some(fact.layers)}"
        message = {
            "left": f"This call puts the model into evaluation mode, and training then goes on in it, {effect}. Call "
            "model.train() after each evaluation.",
            "will be left": "This call puts the model into evaluation mode, and nothing in its loop puts it back. "
            f"Every later epoch trains {effect}. Call model.train() after each evaluation.",
            "as loaded": f"from_pretrained returns the model in evaluation mode, and it is trained in it, {effect}. "
            "Call model.train() before the loop, or model.eval() if that is meant.",
            "chosen": f"The model is trained in the evaluation mode that this call chose, {effect}. Unless that is "
            "meant, call model.train() before the loop.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind == "chosen" else "fault", fact.where)


class EvalMode(OfEachFact):
    name = "eval_mode"
    reads = (EvaluationMode,)
    without_facts = NotNeeded("the job evaluates nothing")

    def problem(self, fact: EvaluationMode) -> Problem:
        names = some(fact.layers)
        effect = (
            f"its results are those of training, and its rows go into the running statistics: {names}"
            if fact.has_statistics
            else f"dropout is on, and its results are random: {names}"
        )
        message = {
            "training": f"The model is evaluated in training mode, so {effect}. Call model.eval() first, and "
            "model.train() afterwards.",
            "perhaps": f"The model is called with no gradients and in training mode, so {effect}. If this is an "
            "evaluation, call model.eval() first.",
            "teacher": f"The teacher runs in training mode, so dropout makes its targets noisy: {names}. Unless that "
            "is meant, call its eval().",
            "always drops": f"This {names} drops values in evaluation mode too, so evaluation is random. Use an "
            "nn.Dropout that is made in __init__, or make the call depend on self.training.",
            "statistics": f"A call in evaluation mode changes {names}, so the evaluation's rows leak into the model. "
            "Update running statistics only if self.training.",
            "updates": "The optimizer steps during an evaluation, so the model is trained on the rows that are meant "
            "to test it. Leave out backward() and step() there, and use torch.no_grad().",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind in ("perhaps", "teacher") else "fault", fact.where)


GUARDS = [TrainMode, EvalMode]
