"""The common words for a password or a secret, in languages other than English."""

import re

_WORDS = """
    passwort kennwort geheimnis wachtwoord contraseña contrasena contrasenya senha segredo palavra_passe mot_de_passe
    segreto parola hasło haslo heslo jelszó jelszo şifre sifre lösenord losenord passord adgangskode salasana
    kata_sandi mật_khẩu mat_khau
    пароль пароля парола секрет токен κωδικός_πρόσβασης
    סיסמה كلمة_المرور كلمة_السر رمز_عبور گذرواژه
    पासवर्ड পাসওয়ার্ড รหัสผ่าน
    密码 密碼 口令 密钥 密鑰 秘钥 金鑰 秘密 令牌
    パスワード シークレット 暗証番号 トークン
    비밀번호 비밀키 암호 패스워드 시크릿 토큰
"""

SPELLINGS = tuple(dict.fromkeys(word.replace("_", joint) for word in _WORDS.split() for joint in (" ", "_", "-", "")))
"""In lower case. A name may join the words of a phrase in any of these ways."""

_ANY = re.compile("|".join(map(re.escape, SPELLINGS)))
_OTHER_WORDS = re.compile(r"[dr]esenh|engenh|parola.?chiave|секретар|암호화")


def names_a_secret(lowered: str) -> bool:
    return _ANY.search(_OTHER_WORDS.sub(" ", lowered)) is not None
