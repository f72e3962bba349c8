"""Giving a trainer other losses or trainable weights, where its data or a checkpoint overrules a default."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ontrain.training.calibration import Calibration
from ontrain.training.settings import Settings
from ontrain.training.step.session import Session

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer


def parts_for(trainer: Trainer, settings: Settings) -> tuple[Session, Calibration | None]:
    """The trainer's own if they serve these settings, and else new ones, in the state of the model's file."""
    old = trainer._settings
    if (settings.losses, settings.trainable) == (old.losses, old.trainable):
        return trainer._session, trainer._calibration
    changes = {name: settings.session_options()[name] for name in ("losses", "metrics", "trainable")}
    session = Session(settings.model, **trainer._session_options | changes | {"optimizer": trainer.optimizer})
    return session, None if trainer._calibration is None else Calibration(settings.model, session, settings.batch_size)


def take_over(trainer: Trainer, settings: Settings, session: Session, calibration: Calibration | None) -> None:
    trainer._calibration = calibration
    if session is not trainer._session:
        trainer._settings, trainer._session = settings, session
        trainer._connect()
