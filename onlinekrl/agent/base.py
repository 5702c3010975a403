"""What every learner shares: reading input, the episode calls, and handing over its arrays to be saved."""

import copy
import difflib
import inspect
import operator
from typing import Any, ClassVar, Self

import numpy as np

from onlinekrl import checks
from onlinekrl.agent import checkpoint
from onlinekrl.agent.entry import APPLIED, TERMINATED, TRUNCATED, UNREAD, Entry, batch_entry_point, entry_points
from onlinekrl.agent.link import State, connect
from onlinekrl.agent.options import as_saved, checked
from onlinekrl.agent.protocol import ACT, LARGEST_INPUT, NOVELTY, START, STEP, VALUES
from onlinekrl.files import PathLike
from onlinekrl.kernels import dictionary
from onlinekrl.native.memory import Array, budgeted, saved_arrays
from onlinekrl.native.pointers import pin
from onlinekrl.plants.plant import Plant
from onlinekrl.task.actions import Bounds, cut, declare_levels
from onlinekrl.task.spaces import Interface, describe

_SETTABLE = ("learning", "setpoint")
FEWEST_TOGETHER = 16  # A smaller batch goes row by row.


class Learner:
    """A streaming learner around one compiled state. It serves one stream, from one thread at a time."""

    __slots__ = ("__dict__", "__weakref__", "_address")
    kinds: ClassVar[dict[str, type["Learner"]]] = {}

    def __init_subclass__(cls) -> None:
        Learner.kinds.setdefault(cls.__name__, cls)
        if "__init__" in vars(cls):
            cls.__init__ = budgeted(checked(cls.__init__))  # type: ignore[method-assign]

    def __init__(self, core: Any, actions: Array | Bounds, options: dict[str, Any]) -> None:
        """`options` are the arguments that build this learner again; functions among them are not saved."""
        self._core, self._info = core, core.port.info
        self._options = {name: value if callable(value) else copy.deepcopy(value) for name, value in options.items()}
        self._declared, buffers = actions, core.port.scratch
        self._hand_out: Any = np.ndarray.copy  # What hands out an action that is an array; None if they are numbers.
        if isinstance(actions, Bounds):
            self._state, self._choices = connect(core, np.zeros((0, len(buffers.action)))), [buffers.action]
            if actions.low.dtype != buffers.action.dtype:
                self._hand_out = operator.methodcaller("astype", actions.low.dtype)
        else:
            self._state = connect(core, actions if actions.dtype.kind == "i" else actions.astype(float))
            self._choices = list(actions)
            if actions.ndim == 1:
                self._choices, self._hand_out = actions.tolist(), None
        self._answers, self._n_inputs = buffers.values, len(buffers.obs)
        self._entry = pin(Entry(self._state.link, id(self._choices), id(self._hand_out) if self._hand_out else 0))
        self._address = self._entry.ctypes.data
        self._one, self._many = entry_points(Learner, Learner._step)
        self._together: Any = None  # From `batch_entry_point`, once a batch has needed it.

    def start(self, obs: Any, *, applied: Any = None) -> Any:
        """Begin an episode, and return its first action. Legal at any time: nothing is learned across the gap.

        `applied` is the action now in force, from which `TrueOnlineDHP` takes over without a bump.
        """
        return self._action(self._send(START + self._hand_in(applied), obs))

    def step(
        self, obs: Any, reward: float, terminated: bool = False, truncated: bool = False, *, applied: Any = None
    ) -> Any:
        """Learn from the last action's result, and return the next action.

        After `terminated` or `truncated` (a time limit) that action is not to be applied, and `start` must come next.
        Pass `applied` if another action than the one last returned reached the plant.
        """
        request, send = STEP, self._one
        if terminated is not False or truncated is not False or applied is not None:
            request = self._unusual_step(terminated, truncated, applied)
        index = send(self._address, request, obs, reward)
        if index == UNREAD:
            index = self._send(request, obs, checks.real("the reward", reward))
        hand_out = self._hand_out  # `_send` and `_action` are written out here and in `act`, to save their calls.
        return self._choices[index] if hand_out is None else hand_out(self._choices[index])

    _step = step  # Once a learner has been built, `step` is `entry._step`, which leaves unusual calls to this.

    def values(self, obs: Any) -> Any:
        """The value estimates of one observation, or of each row of a batch. The learner does not change."""
        if self._one(self._address, VALUES, obs, 0.0) == UNREAD:
            return self._ask(VALUES, obs, len(self._answers))
        return self._answers.copy()

    def novelty(self, obs: Any) -> Any:
        """The distance to the nearest centre, in widths, for one observation or a batch. Over about 2 is new ground."""
        return self._ask_number(NOVELTY, obs)

    @property
    def learning(self) -> bool:
        """Set to False to freeze the learner: `step` then acts greedily and learns nothing, until this is set back."""
        return bool(self._info["learning"])

    @learning.setter
    def learning(self, value: bool) -> None:
        self._info["learning"] = checks.flag("learning", value)

    @property
    def td_error(self) -> float:
        """The temporal-difference error of the last step that learned."""
        return float(self._info["td_error"])

    @property
    def n_steps(self) -> int:
        """The count of steps learned from."""
        return int(self._info["steps"])

    @property
    def n_inputs(self) -> int:
        """The count of numbers in an observation."""
        return self._n_inputs

    @property
    def n_centers(self) -> int:
        """The size of the dictionary."""
        return int(self._core.dictionary.info["count"])

    @property
    def centers(self) -> Array:
        """A copy of the centres, one a row, in the user's units. Their order can change as the dictionary grows."""
        return dictionary.by_center(self._core.dictionary, self._core.dictionary.centers[:, dictionary.COORDINATES :])

    @property
    def widths(self) -> Array:
        """Each input's kernel width now; inf for an input that has not varied."""
        with np.errstate(divide="ignore"):
            return 1.0 / self._core.dictionary.scale.axes["inverse_width"]

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that this learner was built with."""
        return {name: value if callable(value) else copy.deepcopy(value) for name, value in self._options.items()}

    @property
    def state(self) -> State:
        """The opaque handle that the functions of `onlinekrl.jit` take. They learn in place, in this learner."""
        return self._state

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `onlinekrl.load` resumes exactly. An earlier file is replaced whole or not at all."""
        options = {name: value for name, value in self._options.items() if not callable(value)}
        functions = [name for name in self._options if name not in options]
        checkpoint.write(path, checkpoint.Snapshot(type(self).__name__, options, functions, self._arrays()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in getattr(self, "_options", ()) and not hasattr(type(self), name):
            raise AttributeError(f"{name} is fixed when a learner is built: pass {name}= to {type(self).__name__}")
        if not (name.startswith("_") or hasattr(self, name)) and difflib.get_close_matches(name, _SETTABLE, 1, 0.75):
            settable = " or ".join(other for other in _SETTABLE if hasattr(type(self), other))
            raise AttributeError(f"{type(self).__name__} has no {name}: you can set {settable}")
        super().__setattr__(name, value)

    def __reduce__(self) -> Any:
        return _rebuild, (type(self), self._options, self._arrays())

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {
            name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in self.options.items()
        }
        given = (
            f"{name}={value!r}"
            for name, value in shown.items()
            if name not in defaults or value != defaults[name].default
        )
        return f"<{type(self).__name__}({', '.join(given)}): {self.n_centers} centres after {self.n_steps:,} steps>"

    def _arrays(self) -> dict[str, Array]:
        """Everything that learning changes. A learner with more than its compiled state extends this and `_restore`."""
        return dict(saved_arrays(self._core))

    def _restore(self, arrays: dict[str, Array]) -> None:
        for name, target in saved_arrays(self._core):
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (target.shape, target.dtype):
                raise ValueError(f"its array {name} is missing or has the wrong form")
            target[...] = arrays[name]

    def _action(self, index: int) -> Any:
        return self._choices[index] if self._hand_out is None else self._hand_out(self._choices[index])

    def _send(self, request: int, obs: Any, reward: float = 0.0) -> int:
        index = self._one(self._address, request, obs, reward)
        if index == UNREAD:
            index = self._one(self._address, request, self._single(obs), reward)
        return index

    def _observations(self, obs: Any) -> Array:
        is_ready = type(obs) is np.ndarray and obs.dtype is self._answers.dtype
        array, expected = obs if is_ready else checks.floats("the observation", obs), self._n_inputs
        if array.ndim == 0:
            array = array.reshape(1)
        if array.ndim > 2 or array.shape[-1] != expected:
            found = array.size if array.ndim == 1 else f"an array of shape {array.shape}"
            raise ValueError(f"expected {expected} numbers in an observation, but got {found}")
        return array

    def _single(self, obs: Any) -> Array:
        array = self._observations(obs)
        if array.ndim != 1:
            raise ValueError(f"expected one observation of {self.n_inputs} numbers, but got the shape {array.shape}")
        buffer = self._core.port.scratch.obs
        buffer[...] = array
        return buffer

    def _ask(self, request: int, obs: Any, size: int) -> Array:
        array = self._observations(obs)
        batch = np.ascontiguousarray(array if array.ndim == 2 else array[None])
        out = np.empty((len(batch), size))
        try:
            self._many(self._address, request, batch, out)
        except ValueError:
            if array.ndim == 2:
                check_rows("the observations", batch)
            raise
        return out if array.ndim == 2 else out[0]

    def _ask_number(self, request: int, obs: Any) -> Any:
        """A number for one observation, or an array of them for a batch."""
        if self._one(self._address, request, obs, 0.0) != UNREAD:
            return self._answers.item(0)
        numbers = self._ask(request, obs, 1)
        return numbers[:, 0] if numbers.ndim == 2 else numbers.item()

    def _unusual_step(self, terminated: Any, truncated: Any, applied: Any) -> int:
        """Check these arguments of `step`, hand over `applied`, and return the request."""
        for flag in (terminated, truncated):
            if type(flag) is not np.bool_ and flag not in (False, True):
                raise TypeError(f"terminated and truncated must each be True or False, not {flag!r:.40}")
        return STEP + (TERMINATED if terminated else 0) + (TRUNCATED if truncated else 0) + self._hand_in(applied)

    def _hand_in(self, applied: Any) -> int:
        """Put an applied action, if there is one, in its buffer. Returns what that adds to a request."""
        if applied is None:
            return 0
        array, buffer = checks.floats("applied", applied), self._core.port.scratch.applied
        if array.size != len(buffer):
            raise ValueError(f"expected {len(buffer)} numbers in the applied action, but got {array.size}")
        buffer[...] = array.ravel()
        return APPLIED


class Controller(Learner):
    """A learner that chooses actions."""

    @classmethod
    def for_env(cls, env: Any, **options: Any) -> Self:
        """A learner for a Gymnasium environment or a `Plant`; `options` go to the constructor.

        A learner of discrete actions cuts a continuous action into `levels` values (3 by default), unless `actions`
        lists them. For a `Box` of one number they may be listed flat, and are handed out as its arrays.
        """
        interface = describe(env)
        inferred: dict[str, Any] = {"n_inputs": interface.n_inputs}
        if interface.periods is not None:
            inferred["periods"] = interface.periods
        if interface.n_labels:  # Neighbouring labels are unrelated, so each gets a centre that reaches no other.
            inferred |= {"width": 0.2, "capacity": interface.n_labels}
        is_box = isinstance(interface.actions, Bounds) and not isinstance(env, Plant)
        if is_box and options.get("actions") is not None and "action_high" not in options:
            levels = declare_levels(options["actions"])
            if levels.ndim == 1:
                options["actions"] = levels[:, None].astype(env.action_space.dtype)
        return cls(**inferred | cls._action_options(interface, options) | options)

    @classmethod
    def _action_options(cls, interface: Interface, options: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments for an environment's actions. What only `for_env` takes leaves `options`."""
        if "actions" in options:
            return {}
        if isinstance(interface.actions, Bounds):
            return {"actions": cut(interface.actions, options.pop("levels", 3))}
        return {"actions": interface.actions}

    @property
    def actions(self) -> Array | Bounds:
        """A copy of the declared actions: their values, or their bounds if they are continuous."""
        return copy.deepcopy(self._declared)

    def act(self, obs: Any) -> Any:
        """The greedy action for one observation, or an array of them for a batch. The learner does not change."""
        send, hand_out = self._one, self._hand_out
        index = send(self._address, ACT, obs, 0.0)
        if index != UNREAD:
            return self._choices[index] if hand_out is None else hand_out(self._choices[index])
        array = self._observations(obs)
        if array.ndim == 1:
            return self._action(self._send(ACT, array))
        try:
            return self._act_all(np.ascontiguousarray(array))
        except ValueError:
            check_rows("the observations", array)
            raise

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """`act` in Stable-Baselines3's form, `(actions, state)`. It is greedy whatever `deterministic` says."""
        array = checks.floats("the observation", observation)
        is_labels = self.n_inputs == 1 and array.ndim == 1 and (len(array) > 1 or episode_start is not None)
        return np.asarray(self.act(array[:, None] if is_labels else array)), state

    def _stand_in(self) -> Self | None:
        """A frozen copy, to be given `start` and `step` where this learner must not change; None if `act` is enough."""
        return None

    def _act_all(self, batch: Array) -> Array:
        declared, together = self._declared, len(batch) >= FEWEST_TOGETHER
        if together and self._together is None:
            self._together = batch_entry_point(self._core)
        out = np.empty((len(batch), len(declared.low) if isinstance(declared, Bounds) else 1))
        if not (together and self._together(self._state.link.state, batch, out)):
            self._many(self._address, ACT, batch, out)
        if isinstance(declared, Bounds):
            return out if self._hand_out is np.ndarray.copy else self._hand_out(out)
        return declared.take(out.ravel().astype(np.intp), 0)


def check_rows(name: str, rows: Array) -> None:
    """Name the first row that no learner takes, if there is one. This is for after a faster check has failed."""
    bad = np.argwhere(~(np.abs(rows) <= LARGEST_INPUT))
    if len(bad):
        raise ValueError(
            f"{name} must be finite (no NaN or infinity), and at most 1e100 in size, "
            f"but row {bad[0, 0]} holds {rows[tuple(bad[0])]}"
        ) from None


def _rebuild(kind: Any, options: dict[str, Any], arrays: dict[str, Array]) -> Learner:
    learner = kind(**as_saved(kind, options))
    learner._restore(arrays)
    return learner


def arguments(local_names: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from `locals()` on its first line."""
    return {name: value for name, value in local_names.items() if name not in ("self", "__class__")}
