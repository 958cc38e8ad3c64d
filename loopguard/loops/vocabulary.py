"""Words that hint at what a call or result is.

No list is complete, so none is relied on alone: a missing word should cost a late note or a
needless one, not a stop.
"""

import re
import string

_BREAKS = bytes.maketrans(
    (string.punctuation + string.ascii_uppercase).encode(),
    (" " * len(string.punctuation) + string.ascii_lowercase).encode(),
)
_TYPOGRAPHIC_QUOTE = re.compile(rb"\xe2\x80[\x98-\x9e]|\xc2[\xab\xbb]")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def words(text: bytes) -> list[bytes]:
    if not text.isascii():
        text = _TYPOGRAPHIC_QUOTE.sub(b" ", text)
    return text.translate(_BREAKS).split()


def name_words(name: str) -> list[bytes]:
    """The words of snake_case, camelCase or dotted.names."""
    return words(_HUMP.sub(" ", name[:200]).encode("utf-8", "replace"))


def _set(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


class Cues:
    """Words and phrases (joined by _), and fragments for scripts that `words` cannot split."""

    def __init__(self, entries: str, fragments: str = "") -> None:
        self._words = frozenset(entry for entry in _set(entries) if b"_" not in entry)
        self._phrases: dict[bytes, list[bytes]] = {}
        for phrase in _set(entries) - self._words:
            parts = phrase.split(b"_")
            self._phrases.setdefault(max(parts, key=len), []).append(b" %b " % b" ".join(parts))
        self._keys = self._words.union(self._phrases)
        self._fragments = _set(fragments)

    def within(self, found: list[bytes], line: bytes) -> bool:
        """`line` is `found` joined by spaces, with one at each end."""
        for word in self._keys.intersection(found):
            if word in self._words or any(phrase in line for phrase in self._phrases[word]):
                return True
        return not line.isascii() and any(fragment in line for fragment in self._fragments)


def as_line(found: list[bytes]) -> bytes:
    return b" %b " % b" ".join(found)


# In the names of tools.
SLEEPING = _set("sleep wait await pause delay idle snooze nap wakeup warten attendre esperar")
POLLING = _set(
    "status state poll progress monitor watch ready readiness peek tail output stdin background "
    "job jobs estado statut etat"
)
CONSOLES = _set("terminal term console shell pane pty process proc")
PROBING = _set("check health healthcheck ping probe screenshot snapshot refresh reload")
EDITING = _set(
    "edit write patch replace create insert update delete remove apply set save add append put "
    "modify rename move send post upload commit record log store remember"
)
SEARCHING = _set(
    "search grep glob find lookup query locate rg retrieve seek suche suchen buscar chercher "
    "recherche rechercher"
)
READING = _set("read get list view show cat open fetch extract describe inspect ls browse")
# A tool that is missing here is given patience when its answer is short.
EVERYDAY = _set(
    "file files dir directory ls cat search grep glob web weather calc calculate calculator "
    "translate echo click navigate wiki lint"
)
RECORDS = _set("todo todos todowrite todoread issue issues ticket tickets jira")
LISTING = _set("dir directory ls grep glob")
FILE_TOOLS = LISTING | _set("file files read view cat open editor")

# In the names of arguments.
NARRATION = _set(
    "description explanation reason reasoning rationale justification thought thoughts thinking "
    "purpose intent why note notes comment progress summary instruction label caption remark "
    "narration commentary preamble headline motivation motive goal"
)
# Of those, the ones that are never what a call is for, and those that only think aloud.
MOTIVES = _set("explanation reasoning rationale justification purpose intent why motive motivation")
TELLING = NARRATION | _set("shown show display status update")  # as in "note_to_user"
THOUGHTS = _set("thought thoughts thinking")
LIMITS = _set("timeout deadline retries patience")
TUNING = LIMITS | _set("attempt retry nonce idempotency")
EXCHANGES = _set("request call trace correlation")
PAUSING = SLEEPING | _set("yield backoff")
TIME_UNITS = _set("s sec secs seconds ms millis milliseconds minutes mins duration sekunden")
SETTING = _set("limit max maximum budget depth size verbosity")
COMMAND = _set("command cmd commands script code shell sql statement argv")
QUERY = _set(
    "query queries q pattern regex regexp search term terms keyword keywords words question "
    "phrase needle"
)
CONTENT = _set("old new content contents patch diff replacement edits changes before after")
FILES = _set("path file filename dir directory folder")
EVERYDAY_ARGUMENTS = FILES | _set("text message body expression")
ITEM = FILES | _set(
    "id url uri name title package repo user customer email address host key item record company "
    "city"
)

# In shell commands.
SHELL_SEARCHES = _set("grep egrep fgrep rg ag ack find fd locate which whereis select findstr")
SHELL_READS = SHELL_SEARCHES | _set("cat ls head tail nl wc sed awk pwd tree stat file show desc")
FILE_READERS = frozenset(
    {"cat", "ls", "head", "tail", "nl", "sed", "awk", "tree", "find", "grep", "egrep", "rg"}
)
TEST_RUNNERS = _set("test tests pytest unittest rspec mocha jest vitest tox phpunit cucumber")
SHELL_EDITS = _set(
    "mv cp rm mkdir touch tee chmod chown ln patch apply install commit checkout rmdir delete"
)
SQL_EDITS = _set("insert update delete create alter drop truncate merge grant mutation")
SHELL_POLLS = _set("logs pgrep squeue qstat sacct jobs rollout stdin status journalctl")
SHELL_PROBES = _set(
    "tail ps curl wget kubectl helm gh docker systemctl aws gcloud az health healthz"
)

# In results.
FAILURE = Cues(
    "error errors err exception traceback fatal failed failure failing fail fails denied refused "
    "forbidden unauthorized invalid cannot unable rejected unknown unrecognized unexpected "
    "malformed illegal unsupported panic enoent eacces can_t could_not couldn_t no_such "
    "not_found does_not_exist doesn_t_exist not_permitted not_allowed timed_out timeout not_match "
    "success_false ok_false in_use fault declined has_expired insufficient "
    "please_provide please_always please_specify "
    "fehler fehlgeschlagen verweigert erreur échec échoué refusé introuvable fallo falló "
    "denegado erro falhou errore fallito fout mislukt błąd",
    "错误 失败 拒绝 拒否 エラー 失敗 오류 실패 шибка",
)
NEGATION = Cues(
    "no not never nothing none nowhere missing didn doesn isn wasn won nicht kein keine pas "
    "aucun aucune não non niet nie ningún ninguna nada nessun nessuna nenhum nenhuma geen inga "
    "ingen inte ikke ei brak yok tidak",
    "未 没有 无法 ません 없",
)
NOTHING = Cues(
    "no_match no_matches no_matching no_result no_results no_hits no_files no_rows no_records "
    "no_documents no_entries no_items no_occurrences nothing_found nothing_matched none_found "
    "nothing_matches found_nothing 0_results 0_matches 0_hits 0_rows zero_results zero_hits "
    "came_up_empty came_back_empty returned_nothing turned_up_nothing "
    "empty_set found_0 keine_treffer keine_ergebnisse nichts_gefunden aucun_résultat "
    "sin_resultados nenhum_resultado nessun_risultato geen_resultaten",
    "未找到 没有找到 无结果 見つかりません 該当なし найдено",
)
SUCCESS = Cues(
    "ok okay done success successful successfully succeeded saved updated edited created written "
    "wrote applied added deleted removed sent recorded logged noted accepted stored fixed passed "
    "performed clean valid changed modified replaced moved renamed formatted "
    "erledigt gespeichert hecho listo",
    "成功 完成 完了",
)
PENDING = Cues(
    "pending queued inprogress in_progress in_queue not_ready yet noch_nicht pas_encore "
    "todavía aún not_finished not_done "
    "not_complete not_started still_running is_running script_running underway under_way ongoing "
    "not_exited come_back_in come_back_later "
    "please_wait check_back no_new nothing_new eta awaiting "
    "ausstehend läuft in_bearbeitung wird_noch bitte_warten en_cours en_attente "
    "pendiente en_curso en_progreso en_proceso em_andamento pendente in_corso bezig "
    "done_false ready_false finished_false complete_false completed_false",
    "进行中 处理中 运行中 等待 排队 実行中 処理中 待機 진행 대기 ыполняется жидани",
)
BUSY = Cues(
    "running waiting starting building processing provisioning deploying initializing loading "
    "working busy scheduled creating compiling uploading downloading syncing rendering training "
    "executing preparing remaining submitted alive "
    "code_202 status_202 http_202 still_working still_going"
)
ENDED = Cues(
    "failed failure errored aborted cancelled canceled crashed killed terminated finished "
    "completed complete succeeded success passed done expired rejected exited stopped dead "
    "fehlgeschlagen abgebrochen abgeschlossen fertig terminé échoué échec annulé fallido falló "
    "completado terminado cancelado",
    "失败 完成 失敗 完了",
)
UNREACHABLE = Cues(
    "connect connection refused offline econnrefused unreachable unavailable timeout timed_out "
    "502 503 504 000 no_response not_responding no_such not_found locked"
)
THROTTLED = Cues(
    "429 rate_limit rate_limited ratelimit too_many_requests throttled overloaded temporarily "
    "again_later again_shortly again_in again_soon retry_after retry_in retry_later "
    "retry_shortly slow_down in_a_moment resend deadlock transient "
    "get_lock currently_loading"
)
STARTED = Cues(
    "started launched submitted triggered dispatched enqueued spawned initiated kicked_off "
    "background accepted requested gestartet lancé démarré iniciado avviato gestart"
)
STATE_FIELDS = _set("status state phase stage zustand estado statut état stato")
# States in which a record stays, so that reporting one is no sign of work going on.
AT_REST = _set(
    "ok success active inactive open closed shipped delivered sent paid available unavailable "
    "enabled disabled online offline healthy unchanged same found empty confirmed resolved "
    "stock published approved valid true false null none"
)
ALL_WELL = STATE_FIELDS | _set("ok okay success healthy pong true 200 result return value")
NO_PARTICIPLES = _set("nothing something anything everything string warning morning evening")
FAULTS = _set("issues problems warnings violations vulnerabilities threats conflicts")
ENGLISH = _set("the is are of for on about with from found here")
CLOCKS = _set("elapsed time now current date utc z uptime")
MINTING = _set("new generate random next pop mint allocate")

# In what people and models write.
WAITING_TALK = Cues(
    "wait waiting poll polling monitor keep_checking keep_an_eye still_running not_ready "
    "tell_me_when know_when warte warten attends attendre espera esperar",
    "等待 待って",
)
COUNTED = _set(
    "step steps turn turns round rounds iteration iterations cycle loop attempt attempts call "
    "calls command commands action actions token tokens budget cost context time elapsed "
    "seconds minutes"
)
COUNTING = COUNTED | _set(
    "you have has are is this on at in of out the your so far only more current total max maximum "
    "limit left remaining remain used usage spent window tool number count usd k s m min am pm"
)
GOING_ON = _set("continue proceed keep going go please with task")
INTENT = Cues("i_will i_ll let_me going_to next_step next_steps plan tasks todo ich_werde je_vais")
TASK_LIST = Cues(
    "task_list list_of_tasks new_tasks next_tasks following_tasks remaining_tasks "
    "incomplete_tasks these_tasks next_steps the_plan your_plan todo_list to_do_list"
)
OBJECTIVE = Cues("objective goal mission")
TICKED = _set("x done completed finished ✓ ✔ ✅")
