"""Words in many scripts, and everything that reads them. The sentences are model-written and model-labelled."""

import csv
import json
import random
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.models.experts import LinearExpert, features
from nli_dist.text import words_v1
from nli_dist.text.artifacts import Artifacts
from nli_dist.text.stress import CHANGES
from nli_dist.text.words import NOT_ENGLISH, WordCounts, length, looks_english, ngrams, terms, words

# People, actions, a statement, its negation, and the negation's cue.
LANGUAGES = {
    "chinese": ("张三 李四 老师 医生 学生 司机", "吃饭 跑步 唱歌 看书 做菜 游泳", "{}{}了。", "{}没{}。", "没"),
    "japanese": (
        "先生 学生 医者 母 父 兄",
        "料理 散歩 勉強 運転 掃除 仕事",
        "{}は{}をする。",
        "{}は{}をしない。",
        "ない",
    ),
    "thai": ("ครู หมอ นักเรียน พ่อ แม่ เด็ก", "กินข้าว วิ่ง ร้องเพลง นอน ทำงาน ว่ายน้ำ", "{}{}", "{}ไม่{}", "ไม่"),
    "hindi": ("लड़का आदमी शिक्षक किसान राम मोहन", "सोता खाता गाता पढ़ता दौड़ता लिखता", "{} {} है।", "{} नहीं {} है।", "नहीं"),
    "arabic": (
        "الرَّجُلُ الوَلَدُ المُعَلِّمُ الطَّبِيبُ الطَّالِبُ الأَبُ",
        "يَأْكُلُ يَشْرَبُ يَكْتُبُ يَقْرَأُ يَلْعَبُ يَنَامُ",
        "{} {}.",
        "{} لَا {}.",
        "لَا",
    ),
    "korean": (
        "남자 여자 의사 아이 가수 친구",
        "공부 운동 요리 노래 청소 운전",
        "{}가 {}한다.",
        "{}가 {}하지 않는다.",
        "않는다",
    ),
    "german": (
        "Mann Junge Lehrer Arzt Bäcker Schüler",
        "schläft läuft singt liest kocht schwimmt",
        "Der {} {}.",
        "Der {} {} nicht.",
        "nicht",
    ),
}


def planted(language):
    people, actions, plain, negated, _ = LANGUAGES[language]
    return [
        {"premise": plain.format(person, action), "hypothesis": form.format(person, action), "label": label}
        for person in people.split()
        for action in actions.split()
        for form, label in ((plain, "entailment"), (negated, "contradiction"))
    ]


def audited(folder, rows, **options):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return nli_dist.audit(folder / "rows.jsonl", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("वह नहीं सोता।", "वह नहीं सोता"),
        ("அவன் தூங்கவில்லை.", "அவன் தூங்கவில்லை"),
        ("لَا يَنَامُ، جمـــيل", "لَا يَنَامُ جميل"),
        ("\u200fהוּא לֹא בצה״ל", "הוּא לֹא בצה״ל"),
        ("نمی\u200cخواهم\u200c بروم", "نمی\u200cخواهم بروم"),
        ("ශ්\u200dරී ලංකා", "ශ්\u200dරී ලංකා"),
        ("Ｉｓｎ＇ｔ　２０ ﬁne", "isn't 20 fine"),
        ("İSTANBUL’da açık", "istanbul'da açık"),
        ("Tiếng Việt", "tiếng việt"),
        ("Coke™, ½ a café… foot\u00adhold ❤\ufe0f", "coke ½ a café foothold"),
        ("他没买2个iPhone。", "他 没 买 2 个 iphone"),
        ("ｶﾞｽとコーヒー", "ガ ス と コ ー ヒ ー"),
        ("ไม่มีน้ำ ๑๒", "ไ ม่ มี น้ำ ๑๒"),
        ("ບໍ່ມີ", "ບໍ່ ມີ"),
        ("ខ្ញុំ\u200bមិន", "ខ្ញុំ មិ ន"),
        ("မရှိ", "မ ရှိ"),
        ("བོད་སྐད", "བོ ད སྐ ད"),
        ("먹지 않는다", "먹 지 않 는 다"),
    ],
)
def test_words_in_each_script_and_either_unicode_form(text, expected):
    for form in ("NFC", "NFD"):
        assert words(unicodedata.normalize(form, text)) == unicodedata.normalize("NFC", expected).split()


def test_ascii_is_read_alike_beside_other_text():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("aZ9_''-. \t", k=12))
        assert words(f"{text} é") == [*words_v1.words(text), "é"] and length(f"{text} é") == words_v1.length(text) + 1


def test_a_flood_of_marks_is_cut_before_it_is_normalised():
    assert words("x" + "\u0301\u0316" * 50_000) == ["x" + "\u0316" * 15 + "\u0301" * 15]


def test_terms_pair_only_characters_that_touch_and_ngrams_pair_only_once():
    assert terms("没吃，好ok了") == {"没", "吃", "没吃", "好", "ok", "了"}
    assert terms("안 먹는다") == {"안", "먹", "는", "다", "먹는", "는다", "먹는다"}
    assert terms("Ein Café") == {"ein", "café"}
    assert ngrams("没吃饭") == ["没", "吃", "饭", "没 吃", "吃 饭"]
    assert "[안]" in ngrams("안 쓴다") and "[안]" not in ngrams("안경 쓴다")
    assert WordCounts.of(["没没", "没吃"], [0, 0], 1).counts == [{"没": 2, "没没": 1, "吃": 1, "没吃": 1}]


def test_artifacts_without_spaces():
    found = Artifacts.of(
        ["张三今天在家里吃饭。"] * 3 + ["남자가 집에서 잔다"], ["张三吃饭", "在家里", "李四吃饭", "남자는 잔다"]
    )
    assert found.hypothesis_length.tolist() == [4, 3, 4, 2]
    assert found.length_difference.tolist() == [5, 6, 5, 1]
    assert found.overlap.tolist() == [1, 1, 0.5, 0.8]
    assert found.contiguous.tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("text", "swapped"), [("मैंने", "नेमैं"), ("ดีที่", "ที่ดี"), ("e\u0301a 1", "ae\u0301 1"), ("没吃。", "吃没。")]
)
def test_the_spelling_test_moves_a_letter_with_its_marks(text, swapped):
    assert CHANGES["spelling"]("p", text) == ("p", swapped)


# The values that version 1 must give were printed by the released code, commit 7daa235.
PREMISES = ["张三在吃饭", "वह घर में सोता है", "İki cafe\u0301 açık"]
HYPOTHESES = ["张三吃饭了", "वह नहीं सोता", "iki café"]


def test_version_1_is_the_released_reading():
    assert [words_v1.words(text) for text in PREMISES] == [
        ["张三在吃饭"],
        ["वह", "घर", "म", "स", "त", "ह"],
        ["i", "ki", "cafe", "açık"],
    ]
    assert set(WordCounts.of(HYPOTHESES[:2], [0, 0], 1, version=1).counts[0]) == {"张三吃饭了", "वह", "नह", "स", "त"}
    found = Artifacts.of(PREMISES, HYPOTHESES, version=1)
    assert (found.length_difference.tolist(), found.overlap.tolist()) == ([0, 2, 1], [0, 0.75, 0])


def stored_expert(size, **more):
    weight = np.column_stack([np.zeros(size), np.sin(np.arange(size))]).astype(np.float32)
    arrays = {"features": np.array([size]), "used": np.arange(size), "weight": weight, "bias": np.zeros(2, np.float32)}
    return safetensors.numpy.save(arrays | more)


@pytest.mark.parametrize(
    ("kind", "size", "released"),
    [
        ("hypothesis", 2**18, [0.68821, 0.69121, 0.82468]),
        ("premise", 2**18, [0.65661, 0.85808, 0.71519]),
        ("overlap", 7, [0.5, 0.54143, 0.52095]),
    ],
)
def test_an_expert_saved_without_a_version_keeps_its_probabilities(kind, size, released):
    expert = LinearExpert.from_bytes(kind, stored_expert(size))
    for own in (expert, LinearExpert.from_bytes(kind, expert.to_bytes())):
        assert np.exp(own.log_probabilities(PREMISES, HYPOTHESES))[:, 1] == pytest.approx(released, abs=1e-5)


@pytest.mark.parametrize(("version", "expected"), [(1, [0, 0]), (2, [-1, 1])])
def test_a_fitted_expert_is_saved_with_its_version(version, expected):
    hypotheses = [row["hypothesis"] for row in planted("chinese")]
    inputs = features("hypothesis", hypotheses, hypotheses, version=version)
    fitted = LinearExpert.fit("hypothesis", inputs, np.arange(len(hypotheses)) % 2, 2, version=version)
    expert = LinearExpert.from_bytes("hypothesis", fitted.to_bytes())
    assert expert.version == version
    unseen = np.exp(expert.log_probabilities(["", ""], ["王五来了", "王五没来"]))[:, 1]
    assert np.sign((unseen - 0.5).round(1)).tolist() == expected


@pytest.mark.parametrize("version", [0, 3])
def test_an_expert_of_an_unknown_version_is_refused(version):
    with pytest.raises(InputError, match=f"overlap expert has format version {version}"):
        LinearExpert.from_bytes("overlap", stored_expert(7, words_version=np.array([version])))


@pytest.mark.parametrize(
    "texts",
    [
        [row["hypothesis"] for row in generate(50, 0)],
        [row["premise"] for row in generate(50, 0)],
        ["A dog runs.", "A man sleeps."] * 20,
        ["Dogs bark."],
        ["The doctor saw the lawyer .", "The artists thanked the judge ."],
        ["José opened a café in Los Angeles with his sister.", "They call it 北京 in the north of the country."],
    ],
)
def test_english_is_recognised(texts):
    assert looks_english(texts)


@pytest.mark.parametrize(
    "texts",
    [
        *([row["hypothesis"] for row in planted(language)] for language in LANGUAGES),
        ["Was will er in Berlin? Er war also nicht da."],
        ["On a vu un homme dans le parc."],
        ["El hombre no va a la playa."],
        ["O menino está no parque com as irmãs."],
        ["De man is in het park."],
        ["Adam parkta uyumuyor.", "Çocuk kitap okuyor."],
        [
            "To on jest w parku, a ona czyta ksiazke w domu.",
            "Pies biega po trawie.",
            "Dzieci graja w pilke przed szkola.",
        ],
        ["Seorang pria sedang tidur di taman.", "Anak itu tidak makan."],
        ["他买了the North Face的衣服。"],
        ["The man sleeps.", "Der Mann schläft nicht."],
    ],
)
def test_other_languages_are_not_taken_for_english(texts):
    assert not looks_english(texts)


@pytest.mark.slow
def test_the_public_sets_look_english(shared):
    for name in ("snli/train.parquet", "mnli/dev_matched.parquet"):
        assert looks_english(pq.read_table(shared / "data" / name)["hypothesis"].to_pylist())
    hans = (shared / "data/hans/heuristics_evaluation_set.txt").read_text().splitlines()
    assert looks_english([row["sentence2"] for row in csv.DictReader(hans, delimiter="\t")])


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_audit_finds_a_planted_cue_and_none_under_shuffled_labels(tmp_path, language):
    rows, cue = planted(language), LANGUAGES[language][-1]
    audit = audited(tmp_path, rows)
    assert audit["hypothesis_only"]["accuracy"] == 1 and audit["findings"][0].startswith("The hypothesis alone")
    assert f"'{cue}'" in audit["findings"][1] and cue in [found["word"] for found in audit["words"]["contradiction"]]
    assert audit["word_examples"] and all(row["word"] in row["hypothesis"] for row in audit["word_examples"])
    assert not audit["english"] and NOT_ENGLISH in audit["findings"]

    labels = random.Random(0).sample([row["label"] for row in rows], len(rows))
    audit = audited(tmp_path, [row | {"label": label} for row, label in zip(rows, labels, strict=True)])
    assert audit["findings"][0].startswith("No shortcut stands out") and "negation" not in audit["findings"][0]
    assert not any(audit["words"].values())


@pytest.mark.slow
def test_the_audit_of_a_hundred_chinese_rows(shared):
    audit = nli_dist.audit(shared / "cases/chinese-negation.csv")
    assert (
        "hypothesis alone gives the label away" in audit["findings"][0]
        and "100.0%, against 50.0%" in audit["findings"][0]
    )
    assert [cue["word"] for cue in audit["words"]["contradiction"]] == ["没"]


@pytest.mark.slow
def test_the_audit_says_what_it_could_not_check(tmp_path):
    rows = [{"premise": "The man sleeps.", "hypothesis": "He rests.", "label": label} for label in ("yes", "no")]
    audit = audited(tmp_path, rows)
    assert audit["english"] and NOT_ENGLISH not in audit["findings"]
    assert audit["findings"][0].endswith("Checked: give-away words, length, overlap, subset, negation.")


@pytest.mark.slow
def test_portuguese_no_is_a_give_away_word_but_no_negation(tmp_path):
    places = {"yes": "no parque", "other": "em casa"}
    rows = [{"premise": f"{i}", "hypothesis": f"Ele está {places[k]}", "label": k} for i in range(40) for k in places]
    found = " ".join(audited(tmp_path, rows)["findings"])
    assert "'no'" in found and "a negation in the hypothesis" not in found


@pytest.mark.slow
def test_the_audit_shows_a_persian_word_as_written(tmp_path):
    verbs = {"yes": "می\u200cخوابد", "no": "نمی\u200cخوابد"}
    rows = [{"premise": f"{i}", "hypothesis": f"مرد {verbs[k]}", "label": k} for i in range(40) for k in verbs]
    assert f"'{verbs['no']}' for no" in " ".join(audited(tmp_path, rows, out=tmp_path / "out")["findings"])
    assert verbs["no"] in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_repeats_and_leaks_are_found_across_unicode_forms(tmp_path):
    def row(text):
        return {"premise": text, "hypothesis": "h", "label": "entailment"}

    (tmp_path / "test.jsonl").write_text(json.dumps(row("abc")) + "\n")
    rows = [*map(row, ["Café", "cafe\u0301", "cafe", "ＡＢＣ"]), row("other") | {"label": "neutral"}]
    audit = audited(tmp_path, rows, against=[tmp_path / "test.jsonl"])
    assert (audit["duplicates"]["n"], audit["leakage"]["test"]["n"]) == (1, 1)
