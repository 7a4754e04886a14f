"""The device names that the service sends under, and the one that it takes commands from."""

STATE = "Sonograde"
TARGETS = "SonogradeTargets"
STATUS = "SonogradeStatus"
OVERLAYS = {"SonogradeRF": "rf.malignancy", "SonogradeDCE": "dce.malignancy"}
IMAGES = {**OVERLAYS, "SonogradeBMode": "rf.bmode", "SonogradeContrast": "dce.picture"}
"""The map that each image shows."""
OUTPUTS = (STATE, TARGETS, STATUS, *IMAGES)
"""All the devices that the service sends, most urgent first."""

COMMAND = "SonogradeCommand"
