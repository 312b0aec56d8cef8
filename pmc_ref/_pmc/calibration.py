"""Every constant that shapes an error bar or a refusal of `product.estimate`.

Biases are in standard deviations of h under the product. The constants were set on the tuning seeds
of the random products. ``python -m benchmarks.fit_constants product`` refits those that size the
biases, and shows what each is worth. ``benchmarks.calibration product --set NAME=VALUE`` tries any.
"""

# The linear fit's bias, for each unit of what `departure` measures.
#: A factor's shape along an axis, as its chi-squared distance from a Gaussian.
SHAPE = 2.3
#: Shape too slight to see, in standard errors of that distance.
UNSEEN_SHAPE = 0.5
#: Skewness and kurtosis of the normal scores, which show dependence between the axes. They count
#: where they exceed chance by `CLEAR` standard errors.
SKEWNESS, KURTOSIS, CLEAR = 0.25, 0.3, 2.0
#: They bias the fits that take the axes for independent this many times as much.
UNCOUPLING = 3.0
#: A hole where the product should be, as the log of the lack of draws there. It counts where it
#: exceeds chance by `CLEAR_HOLE` standard errors.
HOLE, CLEAR_HOLE = 1.0, 2.5
#: A peak off the axes, as the root of its χ² divergence over all the factors.
PEAK = 0.8
#: Axes whose chi-squared distances from a Gaussian add up to less than this are searched for a
#: peak as they are. Stronger shapes would pass for one, and are first removed by taking ranks.
GAUSSIAN_AXES = 0.05
#: Correlation between the axes. It biases only the fits that take them for independent.
CORRELATION = 2.0
#: Error in the axes themselves, which biases the same fits.
MISALIGNMENT = 1.8

#: The share of the linear fit's bias that the quadratic fit keeps.
QUADRATIC_SHARE = 0.64
#: A local fit keeps a share in proportion to its width, and all of it at this many standard
#: deviations of the product.
GLOBAL_WIDTH = 12.0
#: A response takes the biases of the axes that explain it, and this share more from all alike.
UNEXPLAINED = 0.02
#: A quantile's bias grows by this share for each standard deviation that it lies from the median.
TAIL_BIAS = 0.5

#: All biases may be a multiple of what was expected. The multiple's logarithm has Student's
#: distribution, with this scale and these degrees of freedom.
SURPRISE, SURPRISE_FREEDOM = 0.85, 5
#: Where the probability beyond a quantile is all noise, its tail may be this much of a normal one.
TAIL_NOISE = 0.4

#: The noise is itself an estimate. So no fit keeps less than this share of its blocks' variance,
#: and no contrast between fits has less than this share of theirs.
LEAST_NOISE = 0.15
#: An answer that is worth fewer exact draws of the product than this is refused.
FEWEST_EFFECTIVE = 10

# Where local fits stop.
#: A local fit must rest on this many draws of each factor, in effect.
FEWEST_DRAWS = 20
#: Cells wider than this many of the product's standard deviations are not local.
WIDEST_CELL = 2.0
#: An axis's direction is uncertain, which blurs the draws. Windows span this many such blurs.
RESOLUTION = 2.5
#: Windows see a feature in detail if it is this many times as wide as they are.
DETAIL = 3.0
#: Two factors have a gap between them if the closest pairs in a cell, this share of them, are too
#: few by a factor of `DETAIL`, and by more than this chance explains.
CLOSE_SHARE, GAP_ALARM = 1 / 8, 1e-4
#: A factor piles up in a window that has this many times the draws of both its neighbours, by this
#: many standard errors.
SPIKE_RATIO, SPIKE_SCORE = 2.0, 3.7

# With the user's own parts.
#: The linear fit's further bias, as only the default consensus makes it exact for Gaussians.
OWN_PARTS_BIAS = 0.5
#: A named regressor gets its standard error from this many refits.
HALF_SAMPLES = 24
#: The parts are refused if they miss the default by this many standard errors and by this bias.
CLEAR_MISFIT, HARMFUL_MISFIT = 5, 0.1
