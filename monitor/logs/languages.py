"""The labels that begin a log line, in each language that the server can write."""
# ruff: noqa: RUF001

SEVERITIES = ("DEBUG", "LOG", "INFO", "NOTICE", "WARNING", "ERROR", "FATAL", "PANIC")
CONTINUATIONS = ("DETAIL", "STATEMENT", "CONTEXT", "HINT", "QUERY", "LOCATION")

# In the order above. An underscore stands for a blank.
_LABELS = {
    "de": "DEBUG LOG INFO HINWEIS WARNUNG FEHLER FATAL PANIK DETAIL ANWEISUNG ZUSAMMENHANG TIPP ANFRAGE ORT",
    "es": "DEBUG LOG INFO NOTICE WARNING ERROR FATAL PANIC DETALLE SENTENCIA CONTEXTO HINT CONSULTA UBICACIÓN",
    "fr": "DEBUG LOG INFO NOTICE ATTENTION ERREUR FATAL PANIC DÉTAIL INSTRUCTION CONTEXTE ASTUCE REQUÊTE EMPLACEMENT",
    "it": "DEBUG LOG INFO NOTIFICA ATTENZIONE ERRORE FATALE PANICO "
    "DETTAGLI ISTRUZIONE CONTESTO SUGGERIMENTO QUERY POSIZIONE",
    "ja": "DEBUG LOG INFO NOTICE WARNING ERROR FATAL PANIC 詳細 文 文脈 ヒント 問い合わせ 場所",
    "ko": "디버그 로그 정보 알림 경고 오류 치명적오류 손상 상세정보 명령_구문 내용 힌트 쿼리 위치",
    "ru": "ОТЛАДКА СООБЩЕНИЕ ИНФОРМАЦИЯ ЗАМЕЧАНИЕ ПРЕДУПРЕЖДЕНИЕ ОШИБКА ВАЖНО ПАНИКА "
    "ПОДРОБНОСТИ ОПЕРАТОР КОНТЕКСТ ПОДСКАЗКА ЗАПРОС ПОЛОЖЕНИЕ",
    "sv": "DEBUG LOGG INFO NOTIS VARNING FEL FATALT PANIK DETALJ SATS KONTEXT TIPS FRÅGA PLATS",
    "uk": "НАЛАГОДЖЕННЯ ЗАПИСУВАННЯ ІНФОРМАЦІЯ ПОВІДОМЛЕННЯ ПОПЕРЕДЖЕННЯ ПОМИЛКА ФАТАЛЬНО ПАНІКА "
    "ВІДОМОСТІ ІНСТРУКЦІЯ КОНТЕКСТ УКАЗІВКА ЗАПИТ РОЗТАШУВАННЯ",
    "zh": "调试 日志 信息 注意 警告 错误 致命错误 比致命错误还过分的错误 详细信息 语句 上下文 提示 查询 位置",
}
_WITHOUT_LABELS = ("id", "ka", "pl", "pt", "tr")
"""The server has been translated into these too."""


def language_of(lc_messages: str) -> str | None:
    """None where the server writes English, as it does for a locale that it has no translation for."""
    code = lc_messages.partition(".")[0].partition("_")[0]
    return code if code in (*_LABELS, *_WITHOUT_LABELS) else None


def has_labels(language: str) -> bool:
    return language in _LABELS


def labels_in(language: str) -> dict[str, str]:
    """Each with its English form."""
    words = [word.replace("_", " ") for word in _LABELS.get(language, "").split()]
    return dict(zip(words, (*SEVERITIES, *CONTINUATIONS), strict=False))


# A role or a database can have its own lc_messages, so any of them may turn up in any log.
ENGLISH_LABEL = {word: english for language in _LABELS for word, english in labels_in(language).items()} | {
    english: english for english in (*SEVERITIES, *CONTINUATIONS)
}
