"""Every constant that shapes fusion's choice of model, its error bars or its refusals.

They were set on the tuning seeds and families of the random products, and on sharded regressions.
``python -m benchmarks.fit_constants fusion`` refits those of the error bar on the former alone, and
shows what each is worth. Gains in log likelihood are totals over the effective draws.
"""

# Choosing a model ---------------------------------------------------------------------------------

#: A richer model must gain this much log likelihood, beyond Akaike's price for its parameters.
#: Gaussian draws then get another model about once in 500 columns.
EVIDENCE = 8.0
#: The price of a direction that was searched for, for each of its coordinates. It is above Akaike's
#: 1 because the search picks the best of many local optima.
SEARCH_PRICE = 1.5
#: Directions are tried as one sphere if their dependence gains this much, besides the log of the
#: number of pairs. It is little, as the sphere must still pay its price.
GROUP_EVIDENCE = 2.0
#: A level of polynomial terms is added if an F test rejects zero at this level.
LEVEL_ALPHA = 0.001
#: Polynomials can follow a direction up to this Kullback-Leibler divergence from a Gaussian, which
#: is a skewness of about 0.8. Past it, a polynomial is taken to miss as much as it corrects.
MILD_DIVERGENCE = 0.05
#: Splines along two directions can mimic a curved ridge up to the third moments, but not at its
#: tip. The divergence that their fourth moments show is taken to be this share of what is missed.
CROSS_KURTOSIS_SHARE = 0.1
#: This share of what a polynomial is expected to miss counts against its log likelihood.
REMAINDER_PRICE = 0.25
#: A funnel must gain this much for each draw. Small logistic shards, which are cones, gain up to
#: that. They end at a tip where a funnel would go on narrowing, so a polynomial suits them better.
FUNNEL_GAIN = 0.1
#: The cubic terms of different factors are pooled if they agree by this many standard errors.
POOLING_EVIDENCE = 4.0

# The bias that factors have in common -------------------------------------------------------------

#: The roughness penalty of a flexible spline, for each effective draw. About half of its knots
#: are then free, which is enough to show a kink.
FLEXIBLE_PENALTY = 0.001
#: A misfit too small for one factor to show adds up over K factors, while noise grows like √K.
#: With this many others like it, the estimate is halfway between the chosen and the flexible fits.
HALFWAY_FACTORS = 7.0

# The error bar ------------------------------------------------------------------------------------

#: A direction's variance, over the one that maximum likelihood would reach with the density known.
DIRECTION_VARIANCE = 1.0
#: An edge tells this share of what its spline suggests about its direction. The spline falls to
#: zero within half a draw, but the search for directions looks at the last six together.
EDGE_INFORMATION = 1 / 12
#: A spline puts half a draw's mass past each end. The true mass there is uncertain by that of an
#: event never seen, which is this many times as much.
END_ERROR = 3.0
#: A flexible spline is still smoother than a kink. Its own squared bias is taken to be this share
#: of the one that it removed.
FLEXIBLE_BIAS = 0.2
#: The squared distance to the richer polynomials counts this much, as they overshoot far out.
RICHER_BIAS = 0.4
#: Noise in the terms that were left out can cancel a bias of its own size. This share of its
#: variance is counted.
HIDDEN_BIAS = 0.7
#: Of that variance, at most this multiple of the sampling variance counts. So Gaussian factors get
#: error bars no more than about 1.5 times too wide.
MOST_HIDDEN = 1.5
#: A polynomial that leaves a divergence of d gets the curvature wrong, by a share whose square is
#: this many times d. Small logistic shards show it most.
CURVATURE_BIAS = 1.0
#: A mixture follows a smooth shape in several columns only roughly, and like factors err alike. Its
#: squared bias is this many times its variance.
MIXTURE_BIAS = 1.0
#: A second opinion from the pooled draws has errors of its own, so it may differ by this many
#: standard errors.
COMMON_NOISE = 2.0
#: Mass this many standard deviations from the product's mean is no mere tail of a smooth fit, if
#: there is this much of it among every factor's draws. A Gaussian has 2e-9 there for each column.
FAR, LEAST_FAR_MASS = 6.0, 1e-5
#: The error of its logarithm is made to hold out to this many standard errors, where one would call
#: an answer wrong. Nearer in, the error bar is then too wide.
FAR_REACH = 4.0
#: The richer fit's polynomial may rise this far above the chosen one's greatest value at a draw.
RICHER_ROOM = 2.0
#: The richer fits answer for up to this share of h's deviations lying where a factor has no draws.
UNSEEN_SHARE = 2 / 3

# Refusals -----------------------------------------------------------------------------------------

#: A product whose means or spreads are worth fewer independent draws than this is refused.
FEWEST_DRAWS = 4.0
#: So is one that has more than this share of its mass where some factor has no draws.
MOST_UNSEEN = 0.5
#: So is one to which a known factor, or dividing out a prior, would add this much mass past the
#: range of the draws.
MOST_HELD_BACK = 0.05
