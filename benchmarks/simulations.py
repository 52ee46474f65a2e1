"""Time-stepping programs, written as their authors would write them for NumPy alone."""

import numpy as np


def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def insulated_plate(u, alpha, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u[0] = u[1]
        u[-1] = u[-2]
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
    return u


def fdtd(ex, ey, hz, steps):
    for t in range(steps):
        ey[0, :] = np.sin(0.1 * t)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def _pressure(p, u, v, dx, dt, sweeps):
    dudx, dudy = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx), (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    dvdx, dvdy = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    source = (dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - dx**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def cavity_flow(u, v, p, nu, dt, steps, sweeps):
    dx = 2 / (len(u) - 1)
    for _ in range(steps):
        _pressure(p, u, v, dx, dt, sweeps)
        un, vn = u.copy(), v.copy()
        for new, old, gradient in ((u, un, p[1:-1, 2:] - p[1:-1, :-2]), (v, vn, p[2:, 1:-1] - p[:-2, 1:-1])):
            mid = old[1:-1, 1:-1]
            carried = un[1:-1, 1:-1] * (mid - old[1:-1, :-2]) + vn[1:-1, 1:-1] * (mid - old[:-2, 1:-1])
            spread = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - 4 * mid
            new[1:-1, 1:-1] = mid - dt / dx * (carried + gradient / 2) + nu * dt / dx**2 * spread
            new[0, :] = new[-1, :] = new[:, 0] = new[:, -1] = 0
        u[-1, :] = 1


VELOCITIES = [(0, 0), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
WEIGHTS = [4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36]
OPPOSITE = [0, 5, 6, 7, 8, 1, 2, 3, 4]


def lattice_boltzmann(f, solid, tau, steps):
    for _ in range(steps):
        for i, (cx, cy) in enumerate(VELOCITIES):
            f[i] = np.roll(f[i], (cy, cx), axis=(0, 1))
        bounced = f[OPPOSITE]
        rho = f.sum(axis=0)
        ux = sum(cx * f[i] for i, (cx, _) in enumerate(VELOCITIES)) / rho
        uy = sum(cy * f[i] for i, (_, cy) in enumerate(VELOCITIES)) / rho
        equilibrium = np.zeros(f.shape)
        for i, ((cx, cy), weight) in enumerate(zip(VELOCITIES, WEIGHTS, strict=True)):
            cu = cx * ux + cy * uy
            equilibrium[i] = rho * weight * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f = np.where(solid, bounced, f - (f - equilibrium) / tau)
    return f


def _laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(u, v, feed, kill, steps):
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * _laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * _laplacian(v) + reaction - (feed + kill) * v


def life(board, steps):
    for _ in range(steps):
        neighbours = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


def wave(u, courant, steps):
    previous, following = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        following[1:-1] = 2 * u[1:-1] - previous[1:-1] + courant**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        previous, u, following = u, following, previous
    return u


def leapfrog(position, velocity, mass, dt, steps):
    energies = np.zeros(steps)
    for step in range(steps):
        apart = position[None, :, :] - position[:, None, :]
        strength = mass / ((apart**2).sum(axis=2) + 0.01) ** 1.5
        velocity += dt * (apart * strength[:, :, None]).sum(axis=1)
        position += dt * velocity
        energies[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return energies


def _pendulum(state, t):
    angle, speed = state
    return np.array([speed, -0.2 * speed - np.sin(angle) + 0.3 * np.cos(t)])


def runge_kutta(state, steps):
    path, dt = [state], 0.01
    for step in range(steps):
        t = step * dt
        k1 = _pendulum(state, t)
        k2 = _pendulum(state + dt / 2 * k1, t + dt / 2)
        k3 = _pendulum(state + dt / 2 * k2, t + dt / 2)
        k4 = _pendulum(state + dt * k3, t + dt)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return np.array(path)


def mandelbrot(x, y, steps):
    c = x[None, :] + 1j * y[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for step in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


def asian_option(shocks, spot, strike, rate, volatility):
    steps, paths = shocks.shape
    dt = 1 / steps
    price, total = np.full(paths, spot), np.zeros(paths)
    for step in range(steps):
        price = price * np.exp((rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * shocks[step])
        total += price
    return np.exp(-rate) * np.maximum(total / steps - strike, 0).mean()
