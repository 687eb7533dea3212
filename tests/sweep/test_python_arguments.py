"""`fedpriv.sweep` takes the arguments of `simulate`, and gives each run's own results."""

import inspect

import fedpriv

CACHING = """
    import numpy as np
    from fedpriv.threat import Attack, AttackOptions
    from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

    class Noisy(AttackOptions):
        draw: int = 0

    class Caching(Attack):
        Options = Noisy

        def question(self):
            return MembershipQuestion(candidates=100)

        def guess(self, view, challenge):
            scores = np.random.default_rng(self.options.draw).random(len(challenge.candidates))
            return MembershipGuess(scores=view.cache.setdefault("fixed key", scores))
    """


def test_what_an_attack_caches_does_not_reach_the_next_run(run, small, code, tmp_path):
    factory = code("Caching", CACHING)

    def scenario(draw, **keys):
        first, second = {"id": "first", "draw": draw}, {"id": "second", "draw": 9}
        attacks = [each | {"factory": factory} for each in (first, second)]
        return small(rounds=1, attacks=attacks, **keys)

    grid = {"grid": {"attacks.0.draw": [0, 1]}}
    swept = fedpriv.sweep(scenario(0, sweep=grid), out=tmp_path / "sweep", workers=1, report=False)
    first, second = ([each.score for each in one.results.attacks] for one in swept.runs)
    assert first != second
    assert second == [each.score for each in run(scenario(1)).attacks]


def test_a_sweep_records_and_leaves_out_its_reports_on_request(small, tmp_path):
    ours, theirs = (inspect.signature(f).parameters for f in (fedpriv.sweep, fedpriv.simulate))
    assert ours.keys() == theirs.keys()
    scenario, out = small(rounds=1, attacks=[], sweep={"seeds": [0]}), tmp_path / "sweep"
    swept = fedpriv.sweep(scenario, out=out, workers=1, record=True, report=False)
    assert (swept.runs[0].results.folder / "recording").is_dir()
    assert (out / "sweep.csv").exists() and not list(out.rglob("report.html"))
    fedpriv.sweep(scenario, out=out, workers=1, record=True, resume=True)
    assert len(list(out.rglob("report.html"))) == 2
