/* A stand-in for librtlsdr with the real one's rules and faults, for pyrtlsdr, rtl_tcp and rtl_sdr to load.
 *
 * It is steered by files in the folder that FAKE_RTLSDR_DIR names, which it reads as it runs:
 *   dongles   a line for each dongle present: SERIAL TUNER_TYPE OPEN_ERROR
 *   samples   cu8 to stream in a loop; without it, sample n is the 16-bit number n, low byte first
 *   noise     the rms in codes, at 30 dB of gain, of the noise that read_sync returns
 *   ppm       the crystal's error
 *   stall     while it exists, no buffer comes and no error is reported
 *   lose      a number of samples to lose silently; removed once they are lost
 *   log       written here: one line for each call that changes something
 */
#include <fcntl.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

typedef struct { char serial[64]; int tuner, open_error; } dongle_t;
typedef struct {
    dongle_t dongle;
    int lock, ppm, gain;
    uint32_t frequency;
    volatile uint32_t rate;
    volatile int running, cancelled;
} dev_t_;
typedef void (*callback_t)(unsigned char *, uint32_t, void *);

static const int GAINS[] = {0, 9, 14, 27, 37, 77, 87, 125, 144, 157, 166, 197, 207, 229, 254,
                            280, 297, 328, 338, 364, 372, 386, 402, 421, 434, 439, 445, 480, 496};

static const char *path(const char *name) {
    static __thread char text[4096];
    snprintf(text, sizeof text, "%s/%s", getenv("FAKE_RTLSDR_DIR"), name);
    return text;
}

static double number(const char *name, double otherwise) {
    FILE *file = fopen(path(name), "r");
    if (!file) return otherwise;
    if (fscanf(file, "%lf", &otherwise) != 1) otherwise = 0;
    fclose(file);
    return otherwise;
}

static int note(dev_t_ *dev, const char *what, long value) {
    FILE *file = fopen(path("log"), "a");
    if (file) { fprintf(file, "%s %s %ld\n", dev->dongle.serial, what, value); fclose(file); }
    return 0;
}

static uint32_t present(dongle_t dongles[16]) {
    uint32_t n = 0;
    FILE *file = fopen(path("dongles"), "r");
    if (!file) return 0;
    while (n < 16 && fscanf(file, "%63s %d %d", dongles[n].serial, &dongles[n].tuner, &dongles[n].open_error) == 3) n++;
    fclose(file);
    return n;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

uint32_t rtlsdr_get_device_count(void) { dongle_t all[16]; return present(all); }
const char *rtlsdr_get_device_name(uint32_t index) { return "Generic RTL2832U OEM"; }

int rtlsdr_get_device_usb_strings(uint32_t index, char *maker, char *product, char *serial) {
    dongle_t all[16];
    if (index >= present(all)) return -2;
    if (all[index].open_error == -3) return -3; /* the strings need the same permission */
    if (maker) strcpy(maker, "Realtek");
    if (product) strcpy(product, "RTL2838UHIDIR");
    if (serial) strcpy(serial, all[index].serial);
    return 0;
}

int rtlsdr_get_index_by_serial(const char *serial) {
    dongle_t all[16];
    uint32_t n = present(all);
    for (uint32_t i = 0; i < n; i++) if (!strcmp(all[i].serial, serial)) return i;
    return n ? -3 : -2;
}

int rtlsdr_open(dev_t_ **out, uint32_t index) {
    dongle_t all[16];
    char name[96];
    int twins_before = 0;
    if (index >= present(all)) return -1;
    if (all[index].open_error) return all[index].open_error;
    for (uint32_t i = 0; i < index; i++) twins_before += !strcmp(all[i].serial, all[index].serial);
    snprintf(name, sizeof name, "claim-%s-%d", all[index].serial, twins_before);
    int lock = open(path(name), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (flock(lock, LOCK_EX | LOCK_NB)) { close(lock); return -6; }
    dev_t_ *dev = *out = calloc(1, sizeof *dev);
    dev->dongle = all[index];
    dev->lock = lock;
    dev->rate = 2048000;
    return note(dev, "open", index);
}

int rtlsdr_close(dev_t_ *dev) {
    while (dev->running) usleep(1000);
    note(dev, "close", 0);
    close(dev->lock);
    free(dev);
    return 0;
}

int rtlsdr_set_sample_rate(dev_t_ *dev, uint32_t rate) {
    if (rate <= 225000 || rate > 3200000 || (rate > 300000 && rate <= 900000)) return -22;
    return note(dev, "rate", dev->rate = rate);
}

int rtlsdr_set_freq_correction(dev_t_ *dev, int ppm) { return ppm == dev->ppm ? -2 : note(dev, "ppm", dev->ppm = ppm); }
/* Like the real one, it reports success at any frequency. */
int rtlsdr_set_center_freq(dev_t_ *dev, uint32_t hz) { return note(dev, "frequency", dev->frequency = hz); }
int rtlsdr_set_tuner_gain(dev_t_ *dev, int gain) { return note(dev, "gain", dev->gain = gain); }
uint32_t rtlsdr_get_sample_rate(dev_t_ *dev) { return dev->rate; }
uint32_t rtlsdr_get_center_freq(dev_t_ *dev) { return dev->frequency; }
int rtlsdr_get_freq_correction(dev_t_ *dev) { return dev->ppm; }
int rtlsdr_get_tuner_gain(dev_t_ *dev) { return dev->gain; }
int rtlsdr_get_tuner_type(dev_t_ *dev) { return dev->dongle.tuner; }

int rtlsdr_get_tuner_gains(dev_t_ *dev, int *gains) {
    if (gains) memcpy(gains, GAINS, sizeof GAINS);
    return sizeof GAINS / sizeof *GAINS;
}

#define NOTED(name) int rtlsdr_set_##name(dev_t_ *dev, int value) { return note(dev, #name, value); }
NOTED(tuner_gain_mode) NOTED(agc_mode) NOTED(bias_tee) NOTED(offset_tuning) NOTED(direct_sampling) NOTED(testmode)

#define STUB(name) int rtlsdr_##name(void) { return 0; }
STUB(reset_buffer) STUB(wait_async) STUB(get_xtal_freq) STUB(set_xtal_freq) STUB(get_direct_sampling)
STUB(get_offset_tuning) STUB(get_usb_strings) STUB(read_eeprom) STUB(write_eeprom) STUB(set_bias_tee_gpio)
STUB(set_tuner_bandwidth) STUB(set_tuner_if_gain) STUB(set_dithering) STUB(get_gpio_bit) STUB(set_gpio_bit)
STUB(get_gpio_byte) STUB(set_gpio_byte) STUB(set_gpio_output) STUB(set_gpio_input) STUB(set_gpio_status)

int rtlsdr_read_sync(dev_t_ *dev, unsigned char *buffer, int length, int *n_read) {
    while (!access(path("stall"), F_OK)) usleep(1000);
    double rms = hypot(number("noise", 3) * pow(10, (dev->gain - 300) / 200.0), 0.4); /* the ADC has noise too */
    for (int i = 0; i < length; i++) {
        double gaussian = sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48());
        buffer[i] = fmin(fmax(round(127.4 + rms * gaussian), 0), 255);
    }
    *n_read = length;
    return 0;
}

static int twins(dev_t_ *dev) {
    dongle_t all[16];
    int count = 0;
    for (uint32_t i = present(all); i--;) count += !strcmp(all[i].serial, dev->dongle.serial);
    return count;
}

static void fill(unsigned char *buffer, uint32_t length, uint64_t sample, int samples) {
    off_t size = samples < 0 ? 0 : lseek(samples, 0, SEEK_END);
    if (!size) for (uint32_t i = 0; i < length; i += 2, sample++) { buffer[i] = sample; buffer[i + 1] = sample >> 8; }
    else for (uint32_t done = 0; done < length;) done += pread(samples, buffer + done, length - done, (2 * sample + done) % size);
}

int rtlsdr_read_async(dev_t_ *dev, callback_t callback, void *context, uint32_t n_buffers, uint32_t length) {
    if (dev->running) return -2;
    if (!n_buffers) n_buffers = 15;
    if (!length || length % 512) length = 262144;
    dev->cancelled = 0;
    dev->running = 1;
    note(dev, "buffers", n_buffers);
    note(dev, "buffer_bytes", length);
    unsigned char *buffer = malloc(length);
    int samples = open(path("samples"), O_RDONLY), n_twins = twins(dev);
    double speed = 1 + number("ppm", 0) * 1e-6, sample_s = now();
    uint64_t sample = 0, overflow_at = 0, overflow = 0; /* `sample` was taken at `sample_s` */
    note(dev, "start_us", sample_s * 1e6);
    while (!dev->cancelled && twins(dev) >= n_twins) {
        double period_s = 1 / (dev->rate * speed);
        if (!access(path("stall"), F_OK)) {
            usleep(1000);
            uint64_t missed = fmax(now() - sample_s, 0) / period_s;
            sample += missed;
            sample_s += missed * period_s;
            continue;
        }
        uint64_t lost = number("lose", 0), queued = (uint64_t)n_buffers * length / 2;
        if (lost) unlink(path("lose"));
        /* A slow reader gets the buffers that were queued; what came after they had filled is gone. */
        double behind = (now() - sample_s) / period_s - queued;
        if (!overflow && behind > length / 2) { overflow = behind; overflow_at = sample + queued; }
        if (overflow && sample >= overflow_at) { lost += overflow; overflow = 0; }
        sample += lost;
        sample_s += (lost + length / 2) * period_s;
        fill(buffer, length, sample, samples);
        sample += length / 2;
        for (double wait_s; !dev->cancelled && (wait_s = sample_s - now()) > 0;) usleep(fmin(wait_s, 0.02) * 1e6);
        if (!dev->cancelled) callback(buffer, length, context);
        memset(buffer, 0, length); /* the real buffer is reused too */
    }
    if (samples >= 0) close(samples);
    free(buffer);
    dev->running = 0;
    return dev->cancelled ? 0 : -5;
}

int rtlsdr_cancel_async(dev_t_ *dev) {
    if (!dev->running) return -2;
    dev->cancelled = 1;
    return 0;
}
