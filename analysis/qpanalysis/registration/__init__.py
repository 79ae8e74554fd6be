"""Bringing serial sections into one frame."""

from qpanalysis.registration.rigid import Rigid, TissueSection, dice, register_rigid

__all__ = ["Rigid", "TissueSection", "dice", "register_rigid"]
