"""Standard tests of global optimisation: each formula, its box and its least value."""

LANDSCAPES = {
    "camel": (
        "(4-2.1*x^2+x^4/3)*x^2 + x*y + (-4+4*y^2)*y^2",
        {"x": (-3, 3), "y": (-2, 2)},
        -1.031628453489877,
    ),
    "Branin": (
        "(y-5.1/(4*pi^2)*x^2+5/pi*x-6)^2 + 10*(1-1/(8*pi))*cos(x) + 10",
        {"x": (-5, 10), "y": (0, 15)},
        0.397887357729738,
    ),
    "peaks": (
        "3*(1-x)^2*exp(-x^2-(y+1)^2) - 10*(x/5-x^3-y^5)*exp(-x^2-y^2) - exp(-(x+1)^2-y^2)/3",
        {"x": (-3, 3), "y": (-3, 3)},
        -6.551133332835836,
    ),
}
