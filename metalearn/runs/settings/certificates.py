"""The certificate that a run's settings ask for."""

from metalearn.evaluation import CertificateOptions
from metalearn.runs.settings.schema import Config


def certificate_options(config: Config) -> CertificateOptions:
    """The options that a run's settings stand for."""
    return CertificateOptions(
        delta=config.delta,
        prior_fraction=config.prior_fraction,
        fit_prior=config.fit_prior,
        noise=(config.prior_noise,),
        form=config.certificate_form,
        tradeoff=config.catoni_tradeoff or None,
        steps=config.certificate_steps,
        head_only=config.certify_head_only,
        draws=config.certificate_draws,
    )
