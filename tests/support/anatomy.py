"""Surfaces whose sections are known, made by trimesh and not by Sonograde."""

import numpy as np
import trimesh

from sonograde.models.anatomy import Surface


def ball(centre_mm, radius_mm, subdivisions=3):
    sphere = trimesh.creation.icosphere(subdivisions)
    return Surface(sphere.vertices * radius_mm + np.array(centre_mm, float), np.array(sphere.faces))


def stl(surface, axes="RAS"):
    """A binary file, with the header that 3D Slicer writes."""
    data = trimesh.Trimesh(surface.vertices_mm, surface.triangles, process=False).export(file_type="stl")
    return (f"3D Slicer output. SPACE={axes}" if axes else "").encode().ljust(80) + data[80:]
