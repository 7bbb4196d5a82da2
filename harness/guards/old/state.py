"""Guards of what is loaded, resumed, and saved with `torch.save`."""

from __future__ import annotations

from harness.guards.old.base import NotNeeded, Problem, some
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.state import Load, Resumption, Save


class Loading(OfEachFact):
    name = "loading"
    reads = (Load,)
    without_facts = NotNeeded("the job loads no weights")

    def problem(self, fact: Load) -> Problem:
        count, names = f"{len(fact.names)} of {fact.total}", some(fact.names)
        unused = f" The checkpoint has {', '.join(fact.unused[:3])}, which the model has not." if fact.unused else ""
        rename = "Rename the keys, and look at what load_state_dict returns, or use strict=True."
        message = {
            "nothing": f"This load brings none of the model's {fact.total} tensors, such as {names}.{unused} {rename}",
            "misnamed": f"This load leaves out {count} tensors, since the checkpoint has them under other names: "
            f"{names}.{unused} {rename}",
            "little": f"This load leaves most of the model as it was, {count} tensors: {names}.{unused} That is "
            "harmless if they are meant to be new.",
            "random": f"from_pretrained found no weights for {count} tensors, and drew them at random: {names}."
            f"{unused} Load with the class that saved the checkpoint, and save a model without its wrappers.",
            "partly random": f"from_pretrained drew {count} tensors of the model's body at random: {names}.{unused} "
            "That is harmless if they are meant to be new.",
            "itself": "This load changes nothing, since every tensor in it is the model's own. state_dict() gives "
            "views: keep a best state with copy.deepcopy, and check that a filter of a checkpoint's keys matches any.",
            "overwritten": f"The weights that are loaded here are overwritten before the model is used: {count} "
            f"sampled matrices, {names}. Initialise the new layers alone, or do so before the load.",
            "partly overwritten": f"Of the weights that are loaded here, {count} sampled matrices are overwritten "
            f"before the model is used: {names}. That is harmless if they are meant to start anew.",
        }[fact.kind or ""]
        is_note = fact.kind in ("little", "partly random", "partly overwritten")
        return Problem(message, "note" if is_note else "fault", fact.where)


class ResumedState(OfEachFact):
    name = "resumed_state"
    reads = (Resumption,)
    without_facts = NotNeeded("no optimizer of torch's goes on from a checkpoint")

    def problem(self, fact: Resumption) -> Problem:
        message = {
            "optimizer": f"The job resumes, since {fact.evidence}, but its optimizer starts with no moments. Save "
            "optimizer.state_dict() with the weights, and load it.",
            "unused optimizer": "This checkpoint holds an optimizer's state, and the job loads only its weights. If "
            "this is a resume, load that state too.",
            "discarded": "The state is loaded into an optimizer that never steps. Another, with no moments, takes its "
            "place. Load it after the last optimizer has been made.",
            "scheduler": f"The optimizer is restored here, but its scheduler is not: {fact.evidence}. Save "
            "scheduler.state_dict() with it, and load that.",
            "scaler": f"The optimizer is restored here, but the gradient scaler is not: {fact.evidence}. Call "
            "scaler.load_state_dict().",
            "no scaler": "The optimizer is restored here, but the gradient scaler starts anew, and may skip steps "
            "until it has found its scale again. Save scaler.state_dict() too, and load it.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind in ("unused optimizer", "no scaler") else "fault", fact.where)


class Saving(OfEachFact):
    name = "saving"
    reads = (Save,)
    without_facts = NotNeeded("no model that the job trained was given to torch.save or to safetensors")

    def problem(self, fact: Save) -> Problem:
        names = some(fact.names)
        message = {
            "lacks": f"No save holds {names}, which were trained, so the model cannot be loaded back. Save every "
            "tensor that trains. One in a plain list or attribute is not in state_dict(): use nn.ModuleList or "
            "nn.Parameter.",
            "part": f"No save holds {names}, which were trained. That is harmless if they are of no further use.",
            "statistics": f"This save has the model's parameters, but not its running statistics: {names}. Save "
            "model.state_dict().",
            "untrained": "The weights in this save are those from before the training. Save the model that the "
            "optimizer updates, and not a copy of it.",
            "empty": f"This save holds ZeRO-3's empty placeholders for {names}. Gather the weights first, as "
            "engine.save_16bit_model() and accelerator.get_state_dict() do.",
            "prefixed": f"The names in this save have a wrapper's prefix, as in {names}, so the bare model cannot load "
            "them. Save the state of the model inside DistributedDataParallel or torch.compile.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind in ("part", "prefixed") else "fault", fact.where)


GUARDS = [Loading, ResumedState, Saving]
