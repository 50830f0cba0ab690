"""Steps of an ordinary differential equation y' = f(y)."""


def euler(f, y, dt):
    return advance(y, f(y), dt)


def rk4(f, y, dt):
    k1 = f(y)
    k2 = f(advance(y, k1, dt / 2))
    k3 = f(advance(y, k2, dt / 2))
    k4 = f(advance(y, k3, dt))
    slope = [(a + 2 * b + 2 * c + d) / 6 for a, b, c, d in zip(k1, k2, k3, k4)]
    return advance(y, slope, dt)


def advance(y, slope, dt):
    return [value + dt * change for value, change in zip(y, slope)]


step = euler
