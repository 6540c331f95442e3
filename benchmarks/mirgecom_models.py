"""MIRGE-Com's Navier-Stokes operator in a channel, as models for grudge_models.py."""

from collections.abc import Callable
from typing import Any

import numpy as np
from grudge.dof_desc import BoundaryDomainTag
from mirgecom import boundary, transport
from mirgecom.discretization import create_discretization_collection
from mirgecom.eos import IdealSingleGas, PyrometheusMixture
from mirgecom.fluid import make_conserved
from mirgecom.gas_model import GasModel, make_fluid_state
from mirgecom.navierstokes import ns_operator
from mirgecom.thermochemistry import get_thermochemistry_class_by_mechanism_name
from pytools import obj_array

PRESSURE, TEMPERATURE, INFLOW = 101325.0, 1200.0, np.array([40.0, 0, 0])
SEVEN = [0.05, 0.2, 0.02, 0.01, 0.02, 0.001, 0.699]
FRACTIONS = {"ns": [], "ns-species": SEVEN, "ns-reacting": SEVEN, "ns-reacting-20": [0.05] * 20}


def navier_stokes(actx: Any, mesh: Any, name: str) -> tuple[Callable[..., Any], Any]:
    reacts, fractions = "reacting" in name, np.array(FRACTIONS[name])
    diffusivity = np.linspace(0.1, 0.4, len(fractions))
    if reacts:
        source = f"uiuc_{len(fractions)}sp"
        mechanism = get_thermochemistry_class_by_mechanism_name(source, temperature_niter=3)
        eos = PyrometheusMixture(mechanism(actx.np), temperature_guess=TEMPERATURE)
        viscous = transport.PowerLawTransport(beta=4e-3, species_diffusivity=diffusivity)
    else:
        eos, viscous = IdealSingleGas(), transport.SimpleTransport(0.1, 0.5, 500.0, diffusivity)
    gas, dcoll = GasModel(eos, viscous), create_discretization_collection(actx, mesh, order=3)
    far = boundary.FarfieldBoundary(PRESSURE, INFLOW, TEMPERATURE, fractions)
    boundaries = {
        BoundaryDomainTag("in"): far,
        BoundaryDomainTag("out"): boundary.PressureOutflowBoundary(PRESSURE),
        BoundaryDomainTag("wall"): boundary.IsothermalWallBoundary(TEMPERATURE),
    }

    x = actx.thaw(dcoll.nodes())
    ripple = actx.np.sin(3 * x[0]) * actx.np.cos(2 * x[1] + x[2])
    temperature = TEMPERATURE * (1 + 0.1 * ripple)
    velocity = obj_array.new_1d([speed + 4 * ripple for speed in INFLOW])
    y = obj_array.new_1d([fraction + 0 * ripple for fraction in fractions])
    mass = eos.get_density(PRESSURE + 0 * ripple, temperature, y)
    energy = eos.get_internal_energy(temperature, y) + 0.5 * np.dot(velocity, velocity)
    conserved = make_conserved(3, mass, mass * energy, mass * velocity, mass * y)

    def rhs(t: float, state: Any) -> Any:
        conserved, seed = state if reacts else (state, None)
        fluid = make_fluid_state(conserved, gas, temperature_seed=seed)
        rates = ns_operator(dcoll, gas, fluid, boundaries, time=t)
        if not reacts:
            return rates
        sources = eos.get_species_source_terms(fluid.cv, fluid.temperature)
        return obj_array.new_1d([rates + sources, fluid.temperature - seed])

    return rhs, obj_array.new_1d([conserved, temperature]) if reacts else conserved
