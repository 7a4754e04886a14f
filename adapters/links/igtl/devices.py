"""The device names that the service sends under, and those that it takes commands and anatomy from."""

STATE = "Sonograde"
TARGETS = "SonogradeTargets"
SUGGESTED = "SonogradeSuggested"
STATUS = "SonogradeStatus"
OVERLAYS = {"SonogradeRF": "rf.malignancy", "SonogradeDCE": "dce.malignancy"}
IMAGES = {**OVERLAYS, "SonogradeBMode": "rf.bmode", "SonogradeContrast": "dce.picture"}
"""The map that each image shows."""
OUTPUTS = (STATE, TARGETS, STATUS, *IMAGES, SUGGESTED)
"""All the devices that the service sends, most urgent first."""

COMMAND = "SonogradeCommand"
GLAND = "SonogradeGland"
LESION = "SonogradeLesion"
"""A lesion's device name begins with this."""
