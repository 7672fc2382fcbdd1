"""Next-word models, trained by noise-contrastive estimation, negative sampling or the softmax."""

from rbmkit.words.estimator import LanguageModel

__all__ = ["LanguageModel"]
