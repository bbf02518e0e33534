"""Defense-GAN's latent search with the published generator, against baselines of the original's shape.

They take one image and one candidate at a time, in training mode. Descent builds its optimisers in each step and takes
the gradient of every weight; the GA runs DEAP's operators and evaluates parents again. Time does not depend on what
the generator has learned, so it is untrained.
"""

import argparse
import copy
import random

import numpy as np
import torch
from deap import base, tools
from timing import machine, print_speeds, race
from torch import Tensor, nn

from sweepyard.trainables.defense_gan import steps
from sweepyard.trainables.defense_gan.batch import Batch
from sweepyard.trainables.defense_gan.generator import FrozenGenerator, Generator
from sweepyard.trainables.defense_gan.latent_search import LatentSearch, project
from sweepyard.trainables.defense_gan.options import SearchOptions
from sweepyard.trainables.hardware import claim

RESTARTS, POPULATION = 10, 50


def baseline_descent(network: nn.Module, target: Tensor, iterations: int) -> None:
    vectors = [np.random.randn(1, 100, 1, 1).astype(np.float32) for _ in range(RESTARTS)]
    for _ in range(iterations):
        latents = [torch.tensor(vector, device=target.device, requires_grad=True) for vector in vectors]
        losses = []
        for latent in latents:
            optimizer = torch.optim.SGD([latent], lr=10, momentum=0.7)
            loss = (network(latent) - target).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        network(latents[int(np.argmin(losses))])
        vectors = [latent.detach().cpu().numpy() for latent in latents]


class Lower(base.Fitness):
    weights = (-1.0,)


class Individual(list):
    def __init__(self) -> None:
        super().__init__(random.gauss(0, 1) for _ in range(100))
        self.fitness = Lower((random.random(),))


def deap_breed(people: list[Individual]) -> list[Individual]:
    children = [copy.deepcopy(winner) for winner in tools.selTournament(people, len(people), 3)]
    for first, second in zip(children[::2], children[1::2], strict=True):
        if random.random() < 0.4:
            tools.cxUniform(first, second, 0.2952)
            del first.fitness.values, second.fitness.values
    for child in children:
        if random.random() < 0.2:
            tools.mutGaussian(child, 0, 0.1, 0.1)
            del child.fitness.values
    return children


def baseline_evolution(network: nn.Module, target: Tensor, generations: int) -> None:
    def evaluate(person: Individual) -> None:
        image = network(torch.tensor(person, device=target.device).view(1, 100, 1, 1))
        person.fitness.values = (torch.linalg.matrix_norm((image - target)[0, 0], 2).item() ** 2,)

    people = [Individual() for _ in range(POPULATION)]
    for _ in range(generations):
        for person in people:
            evaluate(person)
        people = deap_breed(people)
        for person in people:
            if not person.fitness.valid:
                evaluate(person)
        evaluate(tools.selBest(people, 1)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=400 if torch.cuda.is_available() else 12)
    parser.add_argument("--iterations", type=int, default=6)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    device = claim(given.threads, gpu_share=1)
    generator, images = Generator(100, 64).to(device), torch.rand(given.images, 1, 28, 28, device=device)
    plain, target = copy.deepcopy(nn.Sequential(*generator)), 2 * images[0] - 1
    forms = {
        "sweepyard, float32": FrozenGenerator(generator),
        "sweepyard, per-sample norm": FrozenGenerator(generator, per_sample=True),
        "sweepyard, bfloat16": FrozenGenerator(generator, dtype=torch.bfloat16),
    }
    print(machine(device))

    options = SearchOptions(algorithm="gd", epoch_passes=2 * RESTARTS * given.iterations)
    rivals = {name: lambda form=form: project(form, images, options, epochs=1, seed=0) for name, form in forms.items()}
    seconds = race(
        {"original's shape": lambda: baseline_descent(plain, target, given.iterations)} | rivals, given.rounds, device
    )
    print(f"Descent, {RESTARTS} restarts")
    print_speeds(
        {name: value / given.iterations / (given.images if name in forms else 1) for name, value in seconds.items()},
        "an image and step",
    )

    # Ours is stopped by a budget of passes, so its time is divided by the generations that it really ran.
    options, searches = SearchOptions(algorithm="ga", epoch_passes=POPULATION * given.iterations), {}

    def evolve(name: str) -> None:
        searches[name] = LatentSearch(forms[name], images, options, 0)
        searches[name].advance(1)

    rivals = {name: lambda name=name: evolve(name) for name in forms}
    seconds = race(
        {"original's shape": lambda: baseline_evolution(plain, target, given.iterations)} | rivals, given.rounds, device
    )
    generations = {name: int(found.state["turn"].sum()) - given.images for name, found in searches.items()}
    print(f"GA, population {POPULATION}")
    print_speeds(
        {name: value / generations.get(name, given.iterations) for name, value in seconds.items()},
        "an image and generation",
    )

    found, people = searches["sweepyard, float32"], [Individual() for _ in range(POPULATION)]
    rivals = {
        "DEAP": lambda: deap_breed(people),
        "sweepyard": lambda: steps.breed(Batch(found.generator, found.state, found.targets, False), options),
    }
    print("Its operators alone")
    seconds = race(rivals, 9, device)
    print_speeds({"DEAP": seconds["DEAP"], "sweepyard": seconds["sweepyard"] / given.images}, "an image and generation")


if __name__ == "__main__":
    main()
