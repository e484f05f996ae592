"""`froog devices`."""

from __future__ import annotations

import argparse
import json
from typing import Any

import froog
from froog.cli.common import notice
from froog.core import devices

SUMMARY = "list the devices that work here, and what the others need"

_MOST_OF_A_KIND = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    found = [device for kind in devices.MODULES for device in _of_kind(kind)]
    try:
        default = froog.best_device()
    except devices.DeviceError as error:
        default = None
        notice(f"the device that the environment asks for does not work: {error}")
    if args.json:
        print(json.dumps({"default": default, "devices": found}))
        return 0
    for device in sorted(found, key=lambda device: not device["available"]):
        status = "default" if device["name"] == default else "works" if device["available"] else "missing"
        print(f"{device['name']:<9} {status:<8} {device.get('description') or device['reason']}")
    return 0


def _of_kind(kind: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for index in range(1 if kind == "cpu" else _MOST_OF_A_KIND):
        name = f"{kind}:{index}" if index else kind
        try:
            backend = devices.get(name)
        except devices.DeviceError as error:
            return found or [{"name": kind, "available": False, "reason": str(error)}]
        details = {"accelerator": backend.is_accelerator, "description": backend.description}
        found.append({"name": name, "available": True, **details})
    return found
