from llmload.wording import did_you_mean


def test_a_near_name_is_offered_as_it_is_spelled():
    assert did_you_mean("TTFT", ["tpot_s", "Ttft_s"]) == "; did you mean Ttft_s?"


def test_a_far_name_gets_the_other_advice_or_none():
    assert did_you_mean("banana", ["ttft_s"]) == ""
    assert did_you_mean("banana", ["ttft_s"], otherwise="see cells.csv") == "; see cells.csv"
