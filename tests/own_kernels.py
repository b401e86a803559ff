"""A user's kernel, in a module that pickles can name."""

from kernels import Stationary, parameter


class Cauchy(Stationary):
    power = parameter()

    def correlation(self, squared_distance):
        return (1 + squared_distance) ** -self.power
