# PID 1 of a container. It exits, which stops the container, when the harness closes its stdin.
# $1 and $2 are the relay's source in Perl and in Python; the rest are its ports. docker_init.py describes the frames.
perl_relay=$1 python_relay=$2
shift 2
trap '' INT
if [ $# -gt 0 ]; then
    command -v perl >/dev/null && exec perl -e "$perl_relay" "$@"
    command -v python3 >/dev/null && exec python3 -I -S -c "$python_relay" "$@"
    echo "the image needs perl or python3 to reach the gateway or listed hosts" >&2
    exit 1
fi
echo "done 0 0"
while read -r verb _; do
    [ "$verb" = kill ] && kill -9 -1 2>/dev/null
    echo "done 0 0"
done
