"""Formulas from textbooks, as printed there, and forms that were rewritten by hand."""

# Hydrology, fluids, astronomy, solid state, electronics, signals, optics, structures, process
# engineering, pharmacology, genetics, economics, statistics and queues.
_TEXTBOOK = [
    (
        "van_genuchten",
        "0.05+0.38/(1+(0.036*abs(h))^1.56)^(1-1/1.56) if h<0 else 0.43",
        {"h": (-1000, 10)},
        {"tol": 0.0001},
    ),
    ("mualem", "sqrt(S)*(1-(1-S^(1/m))^m)^2", {"S": (0, 1), "m": (0.3, 0.8)}, {"tol": 0.005}),
    (
        "scs_runoff",
        "S = 25400/CN-254; where(P>0.2*S, (P-0.2*S)^2/(P+0.8*S), 0)",
        {"P": (0, 200), "CN": (40, 98)},
        {"tol": 0.1},
    ),
    (
        "water_wave_number",
        "solve(w^2 = 9.81*k*tanh(k*h), k, 0.001, 5)",
        {"w": (0.3, 3), "h": (1, 50)},
        {"tol": 0.001},
    ),
    (
        "ogata_banks",
        "0.5*erfc((x-v*t)/(2*sqrt(0.1*t)))",
        {"x": (0.5, 10), "v": (0.1, 1), "t": (0.1, 20)},
        {"tol": 0.005},
    ),
    (
        "streeter_phelps",
        "kd*20/(kr-kd)*(exp(-kd*t)-exp(-kr*t))",
        {"kd": (0.1, 0.5), "kr": (0.2, 1), "t": (0, 15)},
        {"tol": 0.01},
    ),
    (
        "rankine_vortex",
        "V*r/R if r<=R else V*R/r",
        {"r": (0, 200), "R": (10, 50), "V": (20, 70)},
        {"tol": 0.1},
    ),
    (
        "lamb_oseen",
        "(1-exp(-r^2/(4*0.01*t)))/(2*pi*r)",
        {"r": (0, 2), "t": (1, 10)},
        {"tol": 0.001},
    ),
    (
        "prandtl_meyer",
        "sqrt(6)*atan(sqrt((M^2-1)/6))-atan(sqrt(M^2-1))",
        {"M": (1, 10)},
        {"tol": 1e-05},
    ),
    (
        "kepler",
        "solve(M = E-ecc*sin(E), E, -1, 4)",
        {"M": (0, 3.14159), "ecc": (0, 0.6)},
        {"tol": 0.001},
    ),
    ("nfw_potential", "-ln(1+r/a)/r", {"r": (0, 100), "a": (5, 30)}, {"tol": 0.0001}),
    (
        "einstein_heat_capacity",
        "3*8.314*(300/T)^2*exp(300/T)/(exp(300/T)-1)^2",
        {"T": (5, 1000)},
        {"tol": 0.001},
    ),
    (
        "brillouin",
        "(2*J+1)/(2*J)*coth((2*J+1)*x/(2*J))-coth(x/(2*J))/(2*J)",
        {"x": (-5, 5), "J": (0.5, 3.5)},
        {"tol": 0.001},
    ),
    (
        "fermi_dirac",
        "1/(exp((E-0.5)/(8.617e-5*T))+1)",
        {"E": (0, 1), "T": (50, 1000)},
        {"tol": 0.001},
    ),
    (
        "mosfet",
        "0 if Vg<=0.7 else 2*((Vg-0.7)*Vd-Vd^2/2) if Vd<Vg-0.7 else (Vg-0.7)^2",
        {"Vg": (0, 5), "Vd": (0, 5)},
        {"tol": 0.001},
    ),
    ("array_factor", "sin(4*psi/2)/(4*sin(psi/2))", {"psi": (-3, 3)}, {"tol": 0.0001}),
    (
        "kaiser_window",
        "besseli(0,b*sqrt(1-x^2))/besseli(0,b)",
        {"x": (-1, 1), "b": (0, 10)},
        {"tol": 0.01},
    ),
    (
        "a_law",
        "sign(x)*where(abs(x)<1/87.6, 87.6*abs(x), 1+ln(87.6*abs(x)))/(1+ln(87.6))",
        {"x": (-1, 1)},
        {"tol": 0.0001},
    ),
    ("cie_lightness", "116*cbrt(Y)-16 if Y>0.008856 else 903.3*Y", {"Y": (0, 1)}, {"tol": 0.01}),
    (
        "fresnel_s",
        "c = cos(t); k = sqrt(n^2-sin(t)^2); ((c-k)/(c+k))^2",
        {"t": (0, 1.57), "n": (1.2, 2.5)},
        {"tol": 0.001},
    ),
    ("column_curve", "0.658^(L^2) if L<=1.5 else 0.877/L^2", {"L": (0, 4)}, {"tol": 0.001}),
    (
        "beam_deflection",
        "where(x<=a, x^2*(3*a-x), a^2*(3*x-a))/6",
        {"x": (0, 2), "a": (0, 2)},
        {"tol": 0.0001},
    ),
    (
        "fin_efficiency",
        "m = sqrt(2*h/(200*0.002)); tanh(m*L)/(m*L)",
        {"h": (0, 500), "L": (0.01, 0.1)},
        {"tol": 0.001},
    ),
    ("kremser", "(A^(N+1)-A)/(A^(N+1)-1)", {"A": (0.5, 2), "N": (1, 8)}, {"tol": 0.001}),
    (
        "emax_sigmoid",
        "100*C^n/(EC^n+C^n)",
        {"C": (0, 1000), "EC": (1, 50), "n": (1, 3)},
        {"tol": 0.5},
    ),
    (
        "kimura_fixation",
        "(1-exp(-2*s))/(1-exp(-4*N*s))",
        {"s": (-0.02, 0.05), "N": (10, 100)},
        {"tol": 0.0001},
    ),
    (
        "crra_utility",
        "ln(c) if g==1 else (c^(1-g)-1)/(1-g)",
        {"c": (0.5, 5), "g": (0.5, 3)},
        {"tol": 0.001},
    ),
    (
        "ces_production",
        "(0.3*K^-2+0.7*L^-2)^(-1/2)",
        {"K": (0.01, 100), "L": (0.01, 100)},
        {"rtol": 0.001},
    ),
    (
        "kl_bernoulli",
        "p*ln(p/q)+(1-p)*ln((1-p)/(1-q))",
        {"p": (0, 1), "q": (0.01, 0.99)},
        {"tol": 0.001},
    ),
    (
        "mm1_queue",
        "a/(s*(s-a))",
        {"a": (0, 9), "s": (1, 10)},
        {"tol": 0.01, "where": ["s >= a + 0.5"]},
    ),
]
TEXTBOOK = [
    {"name": name, "formula": text, "domain": box} | options
    for name, text, box, options in _TEXTBOOK
]

BY_HAND = {
    "hill": "sigmoid(4*(log(max(x,0.01))-log(K)))",
    "softmax": "sigmoid(x-y)",
    "log_sum_exp": "max(x,y)+log(1+exp(-abs(x-y)))",
    "p_norm": "exp(logaddexp(12*log(x),12*log(y))/12)",
    "churchill": "a=16*log(-2.457*log((7/Re)^0.9+0.27*r)); b=16*(log(37530)-log(Re)); "
    "8*exp(logaddexp(-1.5*logaddexp(a,b),12*(log(8)-log(Re)))/12)",
}
