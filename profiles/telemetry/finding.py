"""Finds the card behind torch's current device."""

from typing import Any

import torch

from lowtune.profiles.telemetry.amd import AmdCard
from lowtune.profiles.telemetry.card import Card, NoTelemetry
from lowtune.profiles.telemetry.nvidia import NvidiaCard


def open_card() -> Card:
    """Never by index: the vendors' libraries ignore *_VISIBLE_DEVICES, and number the cards in their own order."""
    if not torch.cuda.is_available():
        raise NoTelemetry("there is no telemetry without a GPU; run this where torch sees one")
    # torch's type stubs lack the PCI fields.
    device: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    address = f"{device.pci_domain_id:04x}:{device.pci_bus_id:02x}:{device.pci_device_id:02x}"
    return AmdCard(address) if torch.version.hip else NvidiaCard(str(device.uuid), address)
