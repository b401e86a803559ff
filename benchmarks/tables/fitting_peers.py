"""The same GP in each library: a squared exponential with a scale for each input, plus noise.

Every class takes u = log(noise variance, signal variance, ℓ₁, ..., ℓ_d), computes in float64,
and imports its library when built, so that a process pays only for the one it measures.
"""

import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize


def first_guess(d: int) -> np.ndarray:
    """Where the peers start: the unit scales that scikit-learn defaults to."""
    return np.log([0.1, 1.0, *[1.0] * d])


class Library:
    """One library's GP on one table."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = X, y

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """The log marginal likelihood and its gradient."""
        raise NotImplementedError

    def fit(self) -> float:
        """Maximize it from one start by SciPy's L-BFGS-B, and return the maximum."""

        def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.value_and_gradient(u)
            return -value, -gradient

        start = first_guess(self.X.shape[1])
        bounds = [(np.log(1e-5), np.log(1e5))] * len(start)  # scikit-learn's
        result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
        self.optimum = result.x
        return -result.fun

    def predict(self, X: np.ndarray) -> Any:
        """Mean and spread at new points, after `fit`."""
        raise NotImplementedError


class Gpbo(Library):
    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        import jax

        import gp
        from kernels import sqexp_mahalanobis_cov_function

        super().__init__(X, y)
        likelihood = gp.log_marginal_likelihood(sqexp_mahalanobis_cov_function, X, y)
        self.step = jax.jit(jax.value_and_grad(likelihood))
        self.model = self.regressor()

    def regressor(self) -> Any:
        """The textbook model, which the peers fit too."""
        from gp_model import GPRegressor
        from kernels import SquaredExponential

        return GPRegressor(
            SquaredExponential(),
            inference="max_likelihood",
            noise="constant",
            target_transform=None,
        )

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.step(np.r_[u[:2], np.log(2) + 2 * u[2:]])  # l = 2ℓ²
        return float(value), np.asarray(gradient) * np.r_[1, 1, np.full(len(u) - 2, 2)]

    def fit(self) -> float:
        return self.model.fit(self.X, self.y).log_marginal_likelihood_

    def predict(self, X: np.ndarray) -> Any:
        return self.model.predict(X, return_std=True)


class GpboDefault(Gpbo):
    """What a user gets with no settings: a richer model, so another optimum."""

    def regressor(self) -> Any:
        from gp_model import GPRegressor

        return GPRegressor()


class ScikitLearn(Library):
    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

        super().__init__(X, y)
        noise, signal, *scales = np.exp(first_guess(X.shape[1]))
        kernel = WhiteKernel(noise) + ConstantKernel(signal) * RBF(scales)
        self.model = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        return self.model.log_marginal_likelihood(u, eval_gradient=True, clone_kernel=False)

    def fit(self) -> float:
        with warnings.catch_warnings(action="ignore"):  # an input switched off meets its bound
            self.model.set_params(optimizer="fmin_l_bfgs_b").fit(self.X, self.y)
        return self.model.log_marginal_likelihood_value_

    def predict(self, X: np.ndarray) -> Any:
        return self.model.predict(X, return_std=True)


class GPyTorch(Library):
    def __init__(self, X: np.ndarray, y: np.ndarray, device: str = "cpu") -> None:
        import gpytorch
        import torch

        super().__init__(X, y)
        self.device = device
        self.exactly = lambda: gpytorch.settings.fast_computations(False, False, False)

        def logarithmic() -> Any:
            return gpytorch.constraints.Positive(torch.exp, torch.log)

        class Model(gpytorch.models.ExactGP):
            def forward(self, x: Any) -> Any:
                return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.k(x))

        noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=logarithmic())
        shape = gpytorch.kernels.RBFKernel(
            ard_num_dims=X.shape[1], lengthscale_constraint=logarithmic()
        )
        self.model = Model(torch.tensor(X), torch.tensor(y), noise)
        self.model.k = gpytorch.kernels.ScaleKernel(shape, outputscale_constraint=logarithmic())
        self.model.to(device, torch.float64)
        self.likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(noise, self.model)
        self.raw = [noise.raw_noise, self.model.k.raw_outputscale, shape.raw_lengthscale]

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        import torch

        torch.nn.utils.vector_to_parameters(torch.tensor(u, device=self.device), self.raw)
        model = self.model.train()
        with self.exactly():
            value = self.likelihood(model(*model.train_inputs), model.train_targets) * len(self.y)
            gradient = torch.autograd.grad(value, self.raw)
        return value.item(), torch.cat([part.reshape(-1) for part in gradient]).cpu().numpy()

    def predict(self, X: np.ndarray) -> Any:
        import torch

        with torch.no_grad(), self.exactly():
            prediction = self.model.eval()(torch.tensor(X))
            return prediction.mean.numpy(), prediction.variance.numpy()


class Tinygp(Library):
    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        import jax
        from tinygp import GaussianProcess, kernels, transforms

        super().__init__(X, y)
        jax.config.update("jax_enable_x64", True)

        def process(u: Any, X: Any) -> Any:
            h = jax.numpy.exp(u)
            kernel = h[1] * transforms.Linear(1 / h[2:], kernels.ExpSquared())
            return GaussianProcess(kernel, X, diag=h[0])

        self.step = jax.jit(jax.value_and_grad(lambda u, X, y: process(u, X).log_probability(y)))
        self.posterior = jax.jit(
            lambda u, X, y, X_new: process(u, X).predict(y, X_new, return_var=True)
        )

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.step(u, self.X, self.y)
        return float(value), np.asarray(gradient)

    def predict(self, X: np.ndarray) -> Any:
        return [np.asarray(part) for part in self.posterior(self.optimum, self.X, self.y, X)]


LIBRARIES = {
    "gpbo": Gpbo,
    "gpbo default": GpboDefault,
    "scikit-learn": ScikitLearn,
    "gpytorch": GPyTorch,
    "tinygp": Tinygp,
}
