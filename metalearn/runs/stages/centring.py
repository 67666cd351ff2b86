"""The stage that centres the hyperprior, on tasks that the certificate never reads."""

from dataclasses import replace

from metalearn.data import TaskSource
from metalearn.data.forms import Form
from metalearn.learners import PacBayesState
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.meta_training import meta_train
from metalearn.runs.stages.parts import Stages, build_learner, first_state
from metalearn.runs.stages.plan import Plan, stream_key
from metalearn.tasks import TaskMap, placed


def centring_plan(plan: Plan) -> Plan:
    """The run's method on the first set of tasks. Nothing about the second set reaches it."""
    config = plan.config
    first_round = replace(
        config,
        train_tasks=config.centre_tasks,
        steps=config.centre_steps,
        schedule_steps=config.centre_steps,
        hyper_penalty=config.centre_penalty,
    )
    return replace(plan, config=first_round)


def learn_centre(
    run: RunContext, tasks: TaskSource, stages: Stages, form: Form, map_tasks: TaskMap
) -> PacBayesState:
    """The state after `--centre-steps` steps, on another list of episodes from the same pool."""
    plan = centring_plan(run.plan)
    learner = build_learner(plan, map_tasks, training=True)
    start = placed(map_tasks, first_state(plan, build_learner(plan, map_tasks), stages, form))
    other_tasks = tasks.replace(key=stream_key(plan.config, "centre tasks"))
    return meta_train(replace(run, plan=plan), learner, other_tasks, start, None, stage="centre")


def centred_on(centre: PacBayesState, state: PacBayesState) -> PacBayesState:
    """A first state whose shared parameters and hyperprior start at what `centre` has learned."""
    return state._replace(shared=centre.recentred().centre).recentred()
